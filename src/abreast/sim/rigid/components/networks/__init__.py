"""Neural networks that are traced into the rigid-body step."""
