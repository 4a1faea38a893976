"""Ray casting, for cameras, lidars and range finders."""
