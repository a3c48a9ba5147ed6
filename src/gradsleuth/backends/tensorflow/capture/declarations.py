"""Notes what Keras knows of a step's values: masks, sample weights, penalties and the outputs of models."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any, Iterator

import tensorflow as tf

from ....records import Site
from ..compat import tensors
from ..hooks import layer_results
from ..hooks.layer_results import LayerCall, PenaltiesListed
from ..hooks.patching import Hooks
from ..step.model import Declared, tick
from .op_recorder import OpRecorder
from .sites import Sites
from .tapes import Tapes


class _Caller(threading.local):
    frame: FrameType | None = None  # The user's, from which the running layer was reached.


class Declarations:
    """They go to each tape that is recording. Only ops that run eagerly have values to note."""

    def __init__(self, hooks: Hooks, sites: Sites, tapes: Tapes, recorder: OpRecorder) -> None:
        self._sites, self._tapes, self._recorder = sites, tapes, recorder
        self._caller = _Caller()
        hooks.around(LayerCall, self._layer_call)
        hooks.listen(PenaltiesListed, self._listed)
        layer_results.install(hooks)

    def _recording(self) -> list[Declared]:
        is_traced = self._tapes.recording and self._recorder.active() and tf.executing_eagerly()
        return [tape.declared for tape in self._tapes.recording] if is_traced else []

    def _layer_call(self, event: LayerCall) -> Iterator[None]:
        if not self._recording():
            return
        layer, start, outer = event.layer, tick(), self._caller.frame
        frame, site = next(self._sites.user_frames(), (None, None))
        self._caller.frame = frame
        yield
        self._caller.frame = outer
        # A model, a `Lambda`, or a class of the script's.
        holds_users_code = hasattr(layer, "fit") or hasattr(layer, "arguments") or "keras" not in type(layer).__module__
        for declared in self._recording():
            self._note_outputs(layer, tf.nest.flatten(event.result), declared)
            if site and frame is not outer and not holds_users_code:
                declared.calls.append((start, tick(), Site(site.file, site.line, layer.name)))

    def _note_outputs(self, layer: Any, outputs: list[Any], declared: Declared) -> None:
        value_of = self._recorder.value_of
        outputs = list(filter(tensors.is_eager, outputs))
        for tensor in outputs:
            mask = getattr(tensor, "_keras_mask", None)
            if tensors.is_eager(mask):
                declared.masks[value_of(tensor)] = tensors.to_numpy(mask) != 0
        if hasattr(layer, "fit"):
            declared.model_outputs += map(value_of, outputs)
            declared.sample_weights.update((value_of(one), tensors.to_numpy(one)) for one in _sample_weights())
        if getattr(layer, "return_sequences", False) and not getattr(layer, "go_backwards", False):
            declared.sequences += map(value_of, outputs[:1])

    def _listed(self, event: PenaltiesListed) -> None:
        for declared in self._recording():
            declared.penalties += map(self._recorder.value_of, filter(tensors.is_eager, event.penalties))


def _sample_weights() -> list[Any]:
    """The third part of what a running `train_step` was given. A model may define that method itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if code.co_name == "train_step" and code.co_argcount == 2:
            model, data = (frame.f_locals.get(name) for name in code.co_varnames[:2])
            if hasattr(model, "fit") and isinstance(data, tuple) and len(data) == 3:
                return [part for part in tf.nest.flatten(data[2]) if tensors.is_eager(part) and part.dtype.is_floating]
        frame = frame.f_back
    return []
