"""Sees through the code that AutoGraph generates."""

from __future__ import annotations

from typing import Any


def source_map(frame: Any) -> dict[int, tuple[str, int]]:
    """Maps the lines of the file that AutoGraph generated for `frame` back to the user's."""
    generated = frame.f_code.co_filename
    lines: dict[int, tuple[str, int]] = {}
    while frame and not lines:
        if frame.f_code.co_name == "converted_call":
            for place, origin in getattr(frame.f_locals.get("converted_f"), "ag_source_map", {}).items():
                if place.filename == generated:
                    lines[place.lineno] = (origin.loc.filename, origin.loc.lineno)
        frame = frame.f_back
    return lines


def is_converted(frame: Any) -> bool:
    return "ag__" in frame.f_code.co_freevars or "ag__" in frame.f_globals
