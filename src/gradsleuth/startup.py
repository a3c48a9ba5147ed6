"""For our own short-lived processes, which spend most of their time importing."""

import atexit
import gc


def collect_garbage_seldom() -> None:
    """Call it before the imports. With Python's defaults, the collector takes a quarter of such a process's time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Or the interpreter would go through every object again as it ends.
