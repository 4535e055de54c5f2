"""Find, name and ship the user's code."""
