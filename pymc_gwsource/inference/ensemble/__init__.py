"""The ensemble method: many unknowns, and a simulator with no gradient."""
