"""Controllers that run inside a physics step: flight, driving and safety filters."""
