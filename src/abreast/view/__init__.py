"""Seeing robots: pictures, videos and the browser viewer. None of it needs OpenGL on the host."""
