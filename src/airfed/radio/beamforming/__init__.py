"""An array and a surface, reduced to one gain for each device: combiners, phases and who sends."""
