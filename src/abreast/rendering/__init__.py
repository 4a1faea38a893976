"""This package draws models into pictures with kernels, and encodes pictures as videos. It needs no OpenGL."""
