"""From a trajectory to evidence, with NumPy alone."""
