"""A simulator over the user's own MODFLOW 6 model."""

from .simulator import Modflow6

__all__ = ["Modflow6"]
