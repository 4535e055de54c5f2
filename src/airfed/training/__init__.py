"""Models, trainers and the settings of local training."""
