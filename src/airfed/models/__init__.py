"""The models that are trained, and the trainers that take their local steps."""
