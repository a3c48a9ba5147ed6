"""Diagnoses in, result files out."""
