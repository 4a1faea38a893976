"""Devices, and launching compiled kernels on them."""
