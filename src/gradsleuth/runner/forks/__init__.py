"""Imports TensorFlow once, and forks a process for each run or experiment. Never creates a context."""
