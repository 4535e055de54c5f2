"""An experiment with its code and its results in one file, and the check that it gives those results."""
