"""Fields and histories: PyMC expressions that know no solver."""
