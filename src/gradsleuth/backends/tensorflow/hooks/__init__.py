"""Patches TensorFlow, Keras and NumPy to publish `events`. Nothing here knows who listens."""
