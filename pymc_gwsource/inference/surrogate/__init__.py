"""The surrogate method: spend runs near the posterior, and sample what they teach."""
