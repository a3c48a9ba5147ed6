"""Starts the probe by its path, so that nothing of ours has to be installed or put on `sys.path`.

python launch.py run PLAN JOB DONE SLOTS ATTEMPT
python launch.py serve SLOTS LIBRARY...
python launch.py scout < LAUNCH
python launch.py cold FOLDER
"""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

PACKAGE = "gradsleuth_probe"
ENTRIES = {"run": ("job", "main"), "serve": ("server", "main"), "scout": ("server", "scout"), "cold": ("child", "main")}


def load(module: str) -> ModuleType:
    here = os.path.dirname(os.path.abspath(__file__))
    folder = os.path.dirname(here)
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location(
        PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{PACKAGE}.runner.forks.{module}")


if __name__ == "__main__":
    module, function = ENTRIES[sys.argv[1]]
    getattr(load(module), function)(*sys.argv[2:])
