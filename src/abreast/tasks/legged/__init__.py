"""Walking, for any legged robot. See docs/walking.md."""
