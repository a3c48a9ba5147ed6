"""Observes the gradients and updates of v1 sessions, as extra fetches of the runs that the script makes."""
