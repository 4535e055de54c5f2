"""Tables, figures and HTML, made from stored runs only."""
