"""Environments of `ab.make` for other libraries' learners. Each module needs its library installed."""
