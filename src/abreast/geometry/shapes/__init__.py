"""One description of each kind of shape, which contacts, rays, planning and drawing all read."""
