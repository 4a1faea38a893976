"""Automatic differentiation of traced code, and its bridge to PyTorch's autograd."""
