"""Keeps a run's writes away from the user's files, by the strongest means that this machine allows.

An overlay redirects them. Where there can be none, Landlock refuses them, and the run works in a `Mirror`.
"""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from pathlib import Path

from ...backends.tensorflow.hooks.patching import Hooks
from ...records import Script
from .. import zones
from ..stamps import entries_of
from . import landlock, overlay
from .mirror import Mirror, mentions, write_sources

_OVERLAY_LIMITS = (errno.EXDEV, errno.EOVERFLOW)  # Renaming a folder, and changing what another owner or group has.
_MOST_LAUNCH_LINKS = 1000


class Sandbox:
    """Making one confines this process for good. It must have one thread."""

    def __init__(self, script: Script, scratch: Path, with_overlays: bool = True) -> None:
        self._script = script
        self._scratch = scratch
        self._original = Path(script.path).parent
        self._zones = {**zones.of_script(script), scratch: False}
        self._may_mount = with_overlays and overlay.is_allowed()
        self.overlaid: list[Path] = []
        self.read_only: list[Path] = []
        self.unprotected: list[Path] = []
        if self._may_mount:
            overlay.enter_namespace()
        for folder in (folder for folder, protected in self._zones.items() if not protected):
            with contextlib.suppress(OSError):  # The run could not make it for real.
                folder.mkdir(parents=True, exist_ok=True)
        self._protect(sorted(self._zones))
        in_place = any(zones.within(self._original, folder) for folder in self.overlaid)
        self.mirror = None if in_place else Mirror(script, scratch, copy_small_files=bool(self.unprotected))
        self.folder = self.mirror.folder if self.mirror else self._original

    def move_in(self, hooks: Hooks) -> None:
        """Make `folder` the working folder, with all that the script should find there."""
        write_sources(self._script, self.folder)
        self._link_launch_folder()
        if "tensorflow_hub" in self._script.imports:
            os.environ["TFHUB_CACHE_DIR"] = zones.hub_cache()
        temporary = self._scratch / "tmp"
        temporary.mkdir()
        os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
        os.environ["PWD"] = str(self.folder)
        os.chdir(self.folder)
        if self.mirror:
            self.mirror.guard_writes(hooks)

    def cover_import_path(self, entry: str) -> None:
        """For a folder that the script adds to `sys.path`."""
        for folder in sorted(zones.of_import_path(entry)):
            if not any(zones.within(folder, zone) for zone in self._zones):
                self._zones[folder] = True
                self._protect([zone for zone in sorted(self._zones) if zones.within(zone, folder)])

    def _protect(self, folders: list[Path]) -> None:
        """Outermost first."""
        if self._may_mount:
            self._mount(folders)
        bare = {zone: protected and not self._is_overlaid(zone) for zone, protected in self._zones.items()}
        new = [zone for zone in folders if bare[zone] and not zones.is_protected(zone.parent, bare)]
        if new and landlock.version():
            landlock.refuse_writes(bare)
            self._may_mount = False  # Landlock forbids it.
            self.read_only += new
        else:
            self.unprotected += new

    def _mount(self, folders: list[Path]) -> None:
        with contextlib.ExitStack() as handles:
            real = {}
            for folder in {*folders, self._scratch}:
                with contextlib.suppress(OSError):
                    real[folder] = overlay.hold(folder)
                    handles.callback(os.close, real[folder])
            for folder in (folder for folder in folders if folder in real):
                covered = self._is_overlaid(folder.parent)
                if covered and not self._zones[folder]:
                    overlay.uncover(real[folder], folder)
                elif self._zones[folder] and not covered:
                    self.overlaid += [folder] * overlay.cover(real[folder], folder, real[self._scratch], self._original)

    def _is_overlaid(self, path: Path) -> bool:
        writable = {zone: False for zone, protected in self._zones.items() if not protected}
        return zones.is_protected(path, {**writable, **dict.fromkeys(self.overlaid, True)})

    def _link_launch_folder(self) -> None:
        """`gradsleuth check src/train.py -- data/x.csv` means paths from where it was typed."""
        script = self._script
        launch = Path(script.launch_folder or self._original)
        names = {os.path.normpath(word).split(os.sep)[0] for arg in script.args for word in arg.split("=")}
        if launch in self._original.parents:
            names.update(entry.name for entry in entries_of(launch, _MOST_LAUNCH_LINKS))
            back = self._original.parts[len(launch.parts)]  # Its link makes a loop, so only if the script needs it.
            if not mentions(script, back):
                names.discard(back)
        for name in names - {"", os.curdir, os.pardir}:
            if os.path.lexists(launch / name) and not os.path.lexists(self.folder / name):
                os.symlink(launch / name, self.folder / name)

    def refused(self, error: BaseException) -> bool:
        """Whether this error may be our doing, and not the script's. TensorFlow gives only the text."""
        codes = (_OVERLAY_LIMITS if self.overlaid else ()) + ((errno.EACCES, errno.EXDEV) if self.read_only else ())
        return any(os.strerror(code) in str(error) for code in codes)

    @property
    def mirror_may_help(self) -> bool:
        return self.mirror is None and landlock.version() > 0
