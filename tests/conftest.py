import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["VIRTUAL_ENV"] = sys.prefix  # Scripts run in this Python, whichever environment is active.
END_TO_END = Path(__file__).parent / "e2e"
# These groups start first, so that no worker is left alone with a long one at the end.
LONGEST = ("cases_", "test_versions", "test_resume", "test_shipped_scenarios", "test_compare", "test_slurm")


def _turn_of(item):
    mark = item.get_closest_marker("xdist_group")
    group = mark.args[0] if mark.args else mark.kwargs["name"]
    is_unit = not item.path.is_relative_to(END_TO_END)
    return is_unit, not any(name in group for name in LONGEST), group


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    os.environ.pop("TF2_BEHAVIOR", None)  # Importing TensorFlow sets it, and 1.15 in a subprocess would obey.
    for item in items:
        if item.path.is_relative_to(END_TO_END) and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.slow)
        if not item.get_closest_marker("xdist_group"):  # A module's tests share its studies, so they share a worker.
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))
    items.sort(key=_turn_of)
