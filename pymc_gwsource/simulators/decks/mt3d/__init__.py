"""A simulator over the user's own MT3DMS or MT3D-USGS model."""

from .simulator import Mt3d

__all__ = ["Mt3d"]
