"""Components, units, random streams and errors."""
