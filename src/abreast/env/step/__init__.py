"""The kernels of an environment, which fuse a task's terms with its physics."""
