"""What stands in for some of PyTorch's operators on the CPU, while any module trains under autograd."""
