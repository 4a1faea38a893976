"""Planning with dynamics. This package offers example systems and courses for `ab.KinodynamicPlanner`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
