"""The small values that a `Task` is made of. Each checks its own arguments."""
