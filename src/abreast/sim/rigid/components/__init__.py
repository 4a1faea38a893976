"""The base classes of forces, actuators and constraints, and what runs them during a step."""
