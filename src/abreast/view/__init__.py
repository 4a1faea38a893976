"""This package shows robots in pictures, videos and a browser. None of it needs OpenGL on the host."""
