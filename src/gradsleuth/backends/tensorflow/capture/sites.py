"""Finds the line of the user's code that is running."""

from __future__ import annotations

import os
import re
import sys
import weakref
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Iterator

from ....records import Caller, Site
from ..compat import autograph
from ..hooks import keras_hooks
from ..hooks.events import LayerMade, ModelCompiled
from ..hooks.patching import Hooks
from .unreached_code import source_file

_OURS = f"{Path(__file__).resolve().parents[3]}{os.sep}"
_NOT_THE_USERS = (_OURS, f"{os.path.dirname(os.__file__)}{os.sep}")
_INSTALLED_OR_GENERATED = re.compile(r"(site|dist)-packages|/(__autograph_generated_file|tmp)\w{8}\.py$")
_LAYER_ENTRIES = ("__call__", "build_wrapper", "_maybe_build", "add_weight")

_OTHER, _USER, _CONVERTED, _LAYER, _LOSS = range(5)


class Sites:
    def __init__(self, mirror_root: Path, mirror_folder: Path, original: Path) -> None:
        self._mirror = f"{mirror_root}{os.sep}", mirror_folder
        self._original = original
        self._files: dict[str, str | None] = {}
        self._starts: dict[Site, Site] = {}
        self._kinds: dict[int, tuple[int, CodeType]] = {}
        self._source_maps: dict[str, dict[int, tuple[str, int]]] = {}
        self._layers: dict[int, tuple[Any, Site]] = {}
        self._compiled_at: Site | None = None

    def user_file(self, filename: str) -> str | None:
        """The path from the script's folder, unless the file is Python's, ours, installed or generated."""
        if filename not in self._files:
            path = os.path.abspath(filename)
            foreign = not filename or filename[0] == "<" or path.startswith(_NOT_THE_USERS)
            name = os.path.relpath(path, self._mirror[1] if path.startswith(self._mirror[0]) else self._original)
            self._files[filename] = None if foreign or _INSTALLED_OR_GENERATED.search(path) else name
        return self._files[filename]

    def at(self, filename: str, line: int) -> Site | None:
        file = self.user_file(filename)
        return Site(file, line) if file else None

    def start_of_statement(self, site: Site | None) -> Site | None:
        """AutoGraph gives all lines of a statement the number of its first, and Python does not."""
        if site is not None and site not in self._starts:
            paths = [path for path, file in list(self._files.items()) if file == site.file]
            lines = [source_file(path).start_of_statement(site.line) for path in paths]
            self._starts[site] = Site(site.file, min(lines, default=site.line))
        return site and self._starts[site]

    def is_users(self, filename: str) -> bool:
        return self.user_file(filename) is not None

    def follow_layers(self, hooks: Hooks) -> None:
        def layer_made(event: LayerMade) -> None:
            site = self.here()
            if site:
                self._layers[id(event.layer)] = (weakref.ref(event.layer), site)

        def compiled(_: ModelCompiled) -> None:
            self._compiled_at = self.here()

        hooks.listen(LayerMade, layer_made)
        hooks.listen(ModelCompiled, compiled)
        keras_hooks.publish_creation(hooks)

    def here(self) -> Site | None:
        """The innermost line of the user's, or the line that made the Keras layer that is running."""
        in_loss = False
        found: Site | None = None
        for frame in _stack():
            kind = self._kind(frame)
            if kind == _LAYER and self._layers:
                layer = frame.f_locals.get("self") or frame.f_locals.get("obj") or frame.f_locals.get("layer")
                reference, made_at = self._layers.get(id(layer), (None, None))
                if reference and made_at and reference() is layer:
                    place = found or made_at
                    return Site(place.file, place.line, getattr(layer, "name", None))
            elif kind == _LOSS:
                in_loss = True
            elif kind in (_USER, _CONVERTED) and not found:
                found = self._site(frame, frame.f_lineno)
                if found and not self._layers:
                    return found
                if found and in_loss and self._compiled_at and _calls_fit(frame):
                    return self._compiled_at
        return found

    def user_frames(self) -> Iterator[tuple[FrameType, Site]]:
        for frame in _stack():
            site = self._site(frame, frame.f_lineno) if self._kind(frame) in (_USER, _CONVERTED) else None
            if site:
                yield frame, site

    def running_lines(self, frame: FrameType | None = None) -> Iterator[tuple[str, int]]:
        """The user's lines on a stack, each with the path that Python knows its file by."""
        frame = frame or sys._getframe()
        while frame:
            if self._kind(frame) in (_USER, _CONVERTED):
                filename, line = self._origin(frame, frame.f_lineno)
                if self.is_users(filename):
                    yield filename, line
            frame = frame.f_back

    def callers(self) -> Iterator[Caller]:
        return (Caller(frame.f_code, site) for frame, site in self.user_frames())

    def innermost(self) -> Site | None:
        return next((caller.site for caller in self.callers()), None)

    def of_code(self, code: CodeType) -> Site | None:
        file = self.user_file(code.co_filename)
        if file:
            return Site(file, code.co_firstlineno)
        lines = self._source_maps.get(code.co_filename, {})
        later = [line for line in sorted(lines) if line >= code.co_firstlineno]
        file = self.user_file(lines[later[0]][0]) if later else None
        return Site(file, lines[later[0]][1]) if file else None

    def _kind(self, frame: FrameType) -> int:
        code = frame.f_code
        if id(code) not in self._kinds:  # Hashing the code itself would read all its constants.
            if self.is_users(code.co_filename):
                kind = _USER
            elif autograph.is_converted(frame):
                kind = _CONVERTED
            elif keras_hooks.is_loss_code(code.co_filename):
                kind = _LOSS
            else:
                kind = _LAYER if code.co_name in _LAYER_ENTRIES and "keras" in code.co_filename else _OTHER
            self._kinds[id(code)] = kind, code  # Held, so that no other code gets its id.
        return self._kinds[id(code)][0]

    def _origin(self, frame: FrameType, line: int) -> tuple[str, int]:
        filename = frame.f_code.co_filename
        if self._kind(frame) == _CONVERTED:
            if not self._source_maps.get(filename):
                self._source_maps[filename] = autograph.source_map(frame)
            return self._source_maps[filename].get(line, ("", 0))
        return filename, line

    def _site(self, frame: FrameType, line: int) -> Site | None:
        return self.at(*self._origin(frame, line))


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back


def _calls_fit(user_frame: FrameType) -> bool:
    """Whether the library function that the user's line called is one of Keras's training loops."""
    for frame in _stack():
        if frame is user_frame:
            return False
        if frame.f_code.co_name in ("fit", "train_on_batch"):
            return True
    return False
