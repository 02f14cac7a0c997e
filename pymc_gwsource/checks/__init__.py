"""The tests that a posterior must pass. None depends on how the draws were made."""
