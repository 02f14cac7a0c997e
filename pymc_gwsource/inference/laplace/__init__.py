"""Normal approximations at a mode, for thousands of unknowns."""
