"""Identify groundwater pollution sources and aquifer parameters with PyMC."""

from typing import TYPE_CHECKING

import lazy_loader

# The public names are listed once, in __init__.pyi, and each loads on first use.
if not TYPE_CHECKING:
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
