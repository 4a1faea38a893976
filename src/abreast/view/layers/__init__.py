"""Each module here draws one kind of thing on the viewer's page."""
