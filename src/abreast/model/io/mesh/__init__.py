"""Triangle meshes, and the readers of their files."""
