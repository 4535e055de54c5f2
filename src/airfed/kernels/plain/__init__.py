"""The backend in plain PyTorch. It runs anywhere, and the others are checked against it."""
