"""Arguments and printing. The commands only call the Python API."""
