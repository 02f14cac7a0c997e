"""The gradient method: sample a differentiable simulator itself."""
