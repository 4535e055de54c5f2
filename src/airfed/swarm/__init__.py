"""A UAV swarm: geometry, delays, energy, control, success probabilities and the optimisers."""
