"""Drawing models into pictures and videos with kernels. It needs no OpenGL."""
