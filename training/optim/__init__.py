"""Gradient descent for any flow: the loop, the optimizer, checkpoints and several processes."""
