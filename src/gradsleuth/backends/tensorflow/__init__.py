"""Hooks TensorFlow and Keras, records what a script does, and replays its steps. This file imports neither."""
