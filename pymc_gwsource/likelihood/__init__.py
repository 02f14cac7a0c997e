"""`gw.Measurements` and its error model."""
