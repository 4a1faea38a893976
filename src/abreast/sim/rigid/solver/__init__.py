"""The constraint solvers."""
