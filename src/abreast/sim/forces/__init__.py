"""Forces that act beside gravity, actuators and constraints."""
