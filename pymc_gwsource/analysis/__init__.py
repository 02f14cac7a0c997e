"""Tables, plots and the report, from a result."""
