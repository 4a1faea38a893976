"""The kernel language: traced values, control flow, memory, maths and random numbers."""
