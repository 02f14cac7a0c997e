"""Two worked cases, reconstructed from the papers whose methods this package implements."""

from .zones import Case, six_zones, three_zones

__all__ = ["Case", "six_zones", "three_zones"]
