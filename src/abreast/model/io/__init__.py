"""Reading robot files and meshes, and converting models to and from MuJoCo."""
