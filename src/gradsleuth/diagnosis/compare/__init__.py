"""Compares trajectories: of repeats, of settings, of two programs or of two studies.

`runs.py` aligns the steps of one script by their ids, and `pairing.py` those of two programs by how they use their
variables. Where those split a batch differently, `by_update.py` first makes one step of each update.
Either way `comparator.py` decides what is more than rounding.
"""
