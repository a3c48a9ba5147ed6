"""Finds why a model does not learn, by training its captured steps again with one part replaced."""
