"""The built-in engine: MODFLOW 6's discrete equations for one confined layer, in numba."""
