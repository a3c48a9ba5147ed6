import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a module share its studies, so they stay on one worker."""
    os.environ.pop("TF2_BEHAVIOR", None)  # Importing TensorFlow sets it, and 1.15 in a subprocess would obey.
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.module.__name__))
