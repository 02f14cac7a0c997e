"""From a PyMC model to a checked posterior."""
