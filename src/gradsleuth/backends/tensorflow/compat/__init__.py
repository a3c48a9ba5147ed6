"""Reads TensorFlow alike in every version. With `hooks`, the only code that uses its private parts."""
