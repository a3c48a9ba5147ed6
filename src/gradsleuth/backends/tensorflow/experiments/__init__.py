"""Carries out an `Examine` inside the traced script: captures its steps, and hands them to the engine."""
