"""Learning tasks: small traced terms, fused with the physics into one kernel. See docs/tasks.md."""

import lazy_loader

from abreast.tasks.gymnasium_ids import register_gymnasium_ids

# The public names are listed in __init__.pyi. Each is imported on first use, and so is each family of tasks.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_gymnasium_ids()
