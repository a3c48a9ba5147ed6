"""Keeps what a run does from outlasting it."""
