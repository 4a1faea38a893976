"""Reading and writing robot files and meshes."""
