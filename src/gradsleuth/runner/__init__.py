"""Executes the user's script, in the Python under test.

This package, `backends`, `records` and `thresholds` make up the probe. Nothing is installed where it runs, so it needs
only the standard library, NumPy and TensorFlow, works on Python 3.7, and uses relative imports.
"""
