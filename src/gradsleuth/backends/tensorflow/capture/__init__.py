"""Listens to the hooks: records each gradient, and in a traced run makes a captured step of it."""
