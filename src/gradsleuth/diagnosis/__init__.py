"""Runs in, findings and a ledger out. It asks a worker for experiments, and never imports TensorFlow."""
