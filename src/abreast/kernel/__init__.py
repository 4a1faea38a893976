"""The kernel language: write the work of one world in Python, and run it on every lane. See docs/kernels.md.

Each subpackage imports only from those before it: `lang` traces a function into a graph, `compiler` turns the graph
into machine code, `runtime` launches that code on a device, and `autodiff` differentiates functions and kernels.
"""

import lazy_loader

# This import teaches NumPy's functions to take traced values, which must hold whichever name is used first.
import abreast.kernel.lang.numpy_functions  # noqa: F401

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
