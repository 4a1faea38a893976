"""Learning: algorithms, networks, run folders and evaluation. The settings and the registry need no PyTorch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
