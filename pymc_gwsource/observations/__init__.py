"""Laboratory exports as tables of observations."""

from .read import read_observations

__all__ = ["read_observations"]
