"""Logs the files and variables that a run reads, so that a stored run is redone when one of them changes."""
