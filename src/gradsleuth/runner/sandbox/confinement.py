"""Confines one run, by the strongest means that this machine allows."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from ...backends.tensorflow.hooks import file_writes
from ...backends.tensorflow.hooks.patching import Hooks, Wrapper
from ...records import Script
from ...records.experiments import Workarounds
from .. import zones
from ..supervisor import Observer
from . import abilities, landlock, namespaces, network, overlay, overwrites, trackers
from .mirror import Mirror, write_sources
from .refusals import Refusals


class Sandbox:
    """Writes are real only in the scratch folder and in the folders of the allow-list.

    With a mount namespace, overlays send all others to the scratch folder. Otherwise Landlock refuses them. Where
    writes to the script's own folders would be refused, the run works in a `Mirror` of those. The network is cut off
    by a namespace, or else by the supervisor.

    The steps are `observers` for the supervisor, then `enter`, and `move_in` just before the script starts.
    """

    def __init__(self, script: Script, scratch: Path, workarounds: Workarounds) -> None:
        self._script = script
        self._scratch = scratch
        self._workarounds = workarounds
        self._can = can = abilities.here()
        self._allowed = [*zones.allow_list(script), scratch]
        self._confined = zones.ROOT not in self._allowed
        self._has_mounts = self._confined and can.mounts
        self._has_landlock = self._confined and not can.mounts and can.landlock > 0
        self._protected = [folder for folder in zones.own_folders(script) if not zones.within(folder, *self._allowed)]
        self.refusals = Refusals(scratch)
        self.mirror = Mirror(scratch / zones.MIRROR, self._allowed)
        self.folder = Path(script.path).parent  # The script's, as the run sees it.

    def observers(self) -> list[Observer]:
        observers: list[Observer] = []
        if self._can.listener and self._has_landlock:
            observers.append(landlock.WriteGuard(self._allowed, self.mirror, self.refusals))
        if self._can.listener and not self._script.network:
            observers.append(network.NetworkGuard(self.refusals, self._can.own_network))
        return observers

    def enter(self) -> None:
        """Confine this process for good. It must have one thread."""
        for folder in self._allowed:
            with contextlib.suppress(OSError):  # The run could not make it either.
                folder.mkdir(parents=True, exist_ok=True)
        own_network = namespaces.NETWORK if self._can.own_network and not self._script.network else 0
        if self._has_mounts:
            self._enter_new_root(own_network)
        elif own_network:
            namespaces.enter(own_network)
        if self._has_landlock:
            landlock.allow_only(self._allowed)
        if not self._has_mounts or self._workarounds.mirror or any(map(namespaces.is_read_only, self._protected)):
            self.mirror.build(self._script, self._protected)
            self.folder = self.mirror.stand_in(self.folder)
        else:
            write_sources(self._script, self.folder, self._allowed)

    def _enter_new_root(self, own_network: int) -> None:
        script = self._script
        needed = [*self._protected, *overlay.likely_targets(script.working_folder, script.args)]
        sockets = network.unix_sockets()  # Now, while they are in our network namespace.
        namespaces.enter(namespaces.MOUNTS | own_network)
        root = overlay.NewRoot(self._scratch, [*needed, *map(Path, self._workarounds.paths)])
        for folder in filter(os.path.exists, self._allowed):
            root.expose(folder)
        for path in sockets:
            with contextlib.suppress(OSError):  # It has gone, or is out of the run's reach too.
                root.expose(path, path if script.network or network.is_system_service(str(path)) else Path(os.devnull))
        root.enter()

    def move_in(self, hooks: Hooks) -> None:
        """Set the working folder, the variables and the hooks that the script runs with."""
        if "tensorflow_hub" in self._script.imports:
            os.environ["TFHUB_CACHE_DIR"] = zones.hub_cache()
        (self._scratch / "tmp").mkdir()
        os.environ["TMPDIR"] = tempfile.tempdir = str(self._scratch / "tmp")
        os.environ["PWD"] = str(self.mirror.stand_in(zones.resolved(self._script.working_folder)))
        os.chdir(os.environ["PWD"])
        if self.mirror.folders:
            os.environ["HOME"] = str(self.mirror.stand_in(zones.resolved(os.path.expanduser("~"))))
            self.mirror.guard_writes(hooks)
        if self._confined and not self._workarounds.copy_large_files:
            file_writes.open_large_files_read_only(hooks, self.refusals.opened_read_only)
        if self._script.writable or not (self._has_mounts or self._has_landlock):
            overwrites.publish(hooks, self._is_really_written)
        if self._has_mounts:
            self._watch_the_mounts_limits(hooks)
        if not self._script.network:
            trackers.take_offline(hooks)
            network.note_host_names(hooks, self.refusals)
            if not self._can.listener:
                network.guard_pythons_sockets(hooks, self.refusals, self._can.own_network)

    def _is_really_written(self, path: Path) -> bool:
        """Download caches do not count, since they hold no result of the training."""
        if self._has_mounts or self._has_landlock:
            return zones.within(path, *map(zones.resolved, self._script.writable))
        return not zones.within(path, self._scratch, *zones.caches(self._script))

    def _watch_the_mounts_limits(self, hooks: Hooks) -> None:
        @hooks.wrap(os, "mkdir")
        def _(original: Wrapper, *args: Any, **kwargs: Any) -> None:
            """Scripts often ignore its errors, and then fail on the missing folder."""
            try:
                original(*args, **kwargs)
            except OSError as error:
                self.refusals.error(error)
                raise

        if self._workarounds.mirror:
            file_writes.rename_by_copying(hooks)

    def note_failure(self, error: BaseException | None) -> None:
        while error and self._has_mounts:
            self.refusals.error(error)
            error = error.__context__
