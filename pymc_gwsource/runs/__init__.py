"""Designs, parallel execution and the store of finished runs."""
