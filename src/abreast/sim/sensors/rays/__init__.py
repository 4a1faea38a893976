"""Ray casting against the geoms of a simulation, for cameras, lidars, height scans and rangefinders."""
