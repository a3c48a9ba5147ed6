"""One import of TensorFlow, and the forks that share it."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Callable, Iterator

from ...records import ImportsWith
from ...records.experiments import Launch, Workarounds
from .. import imports, keras_backend, machine, scratch
from ..sandbox import abilities, namespaces
from ..sandbox.refusals import Refusals
from . import child
from .journal import Exit
from .pool import Pool

_SET_BY_SNAKEMAKE = ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")
_SCOUT_SECONDS = 60.0


@contextlib.contextmanager
def worker(slots: int) -> Iterator[Path]:
    """Prepare this process for forking runs, and give its scratch folder."""
    warnings.filterwarnings("ignore", message=".*use of fork.*")
    for library in _SET_BY_SNAKEMAKE:  # They would make results depend on how jobs were scheduled.
        if os.environ.get(f"{library}_NUM_THREADS") == str(slots):
            del os.environ[f"{library}_NUM_THREADS"]
    for name in ("TF_DETERMINISTIC_OPS", "TF_CUDNN_DETERMINISTIC"):
        os.environ.pop(name, None)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    os.environ["MPLBACKEND"] = "Agg"
    try:
        with scratch.folder() as folder:
            _end_on_signals(folder)
            yield folder
    except OSError as error:
        sys.exit(f"gradsleuth: {error}")


def _end_on_signals(folder: Path) -> None:
    """An exception would not do: an import may swallow it, and a fresh fork would take it for its script's."""
    owner = os.getpid()

    def end(number: int, _: object) -> None:
        machine.kill_children()
        if os.getpid() == owner:
            scratch.remove(folder)
        os._exit(128 + number)

    machine.adopt_orphans()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)


def scout(launch: Launch, folder: Path) -> dict[str, str]:
    """The import-time variables that the script sets itself."""
    if not launch.script.may_set_variables:
        return {}
    limits = dataclasses.replace(launch.limits, timeout=min(launch.limits.timeout, _SCOUT_SECONDS))
    seen: list[ImportsWith] = []
    pool, inherited = Pool(1, folder, child.scout), imports.import_time_variables()
    pool.start(dataclasses.replace(launch, limits=limits), lambda result: seen.extend(result.journal.all(ImportsWith)))
    pool.wait_for_all()
    return {
        name: value for one in seen for name, value in sorted(one.variables.items()) if inherited.get(name) != value
    }


class Forks(Pool):
    """Its children start cold until `preload` has been called.

    A run that met a limit of its sandbox starts again with a workaround, which the script's later runs get at once.
    """

    def __init__(self, slots: int, folder: Path, onednn: str, private_files: tuple[int, ...] = ()) -> None:
        super().__init__(slots, folder, self._become_the_run)
        if onednn != "default":
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1" if onednn == "on" else "0"
        abilities.here()  # Asked once, while a fork is cheap.
        self._base = dict(os.environ)
        self._private_files = private_files
        self._workarounds: dict[tuple[str, str], Workarounds] = {}  # By a script's path and digest.
        self._preloaded: imports.Preloaded | None = None

    def preload(self, libraries: set[str], variables: dict[str, str], own_module: str) -> None:
        os.environ.update(variables)
        gc.disable()  # The import makes no garbage worth the time spent looking for it.
        with keras_backend.on_tensorflow():
            self._preloaded = imports.preload(libraries)
        self._preloaded.is_plain = not variables
        if self._preloaded.forkable:
            importlib.import_module(own_module, __package__)
        gc.freeze()  # Or the collector would touch, and so copy, every page in every child.
        gc.enable()

    def start(self, launch: Launch, done: Callable[[Exit], None]) -> None:
        script = launch.script.path, launch.script.digest
        launch = dataclasses.replace(launch, workarounds=self._workarounds.get(script, launch.workarounds))
        has_mounts = abilities.here().mounts and launch.script.confine != "off"
        automounted = namespaces.automounted() if has_mounts else set()

        def again_if_needed(result: Exit) -> None:
            failed = result.ending.outcome in ("error", "crashed")
            workarounds = Refusals(result.folder).next_try(launch.workarounds, failed, result.output, has_mounts)
            if result.journal.last(ImportsWith):
                self.start(dataclasses.replace(launch, cold=True), done)
            elif workarounds != launch.workarounds:
                self._workarounds[script] = workarounds
                self.start(launch, done)
            elif failed and has_mounts and namespaces.automounted() - automounted:  # The run could not see that disk.
                self.start(launch, done)
            else:
                done(result)

        super().start(launch, again_if_needed)

    def _become_the_run(self, launch: Launch, folder: Path) -> None:
        for file in self._private_files:
            os.close(file)
        child.become(launch, folder, self._preloaded, self._base)
