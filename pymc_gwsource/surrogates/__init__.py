"""Fast, differentiable stand-ins for a simulator."""
