"""Who talks to whom in a round, and when."""
