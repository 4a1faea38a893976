"""Task and motion planning. This package offers the example problems, and `ab.TaskPlanner` solves them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
