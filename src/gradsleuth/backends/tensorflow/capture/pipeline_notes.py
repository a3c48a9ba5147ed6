"""Notes what a run can see of its input pipeline at no cost, for `data_pipeline` to follow up."""

from __future__ import annotations

import inspect
import sys
import threading
from typing import Any

import tensorflow as tf

from ....records import Site
from ....records.base import BlobKey, CallId
from ....records.trajectory import Pipeline
from ..hooks import pipelines
from ..hooks.events import LayerMade
from ..hooks.patching import Hooks
from ..hooks.pipelines import DrawnWhileTracing, Shuffling
from .sites import Sites
from .trajectory_recorder import Observed

_LOOKED_AT_STEP = 3


class PipelineNotes:
    def __init__(self, hooks: Hooks, sites: Sites, pipeline: Pipeline) -> None:
        self._sites, self._pipeline = sites, pipeline
        self._layers: list[tuple[Any, Site | None]] = []
        self._batches: dict[CallId, set[BlobKey]] = {}
        hooks.listen(DrawnWhileTracing, lambda _: self._note(pipeline.frozen_draws))
        hooks.listen(Shuffling, lambda _: self._note(pipeline.shuffles))
        hooks.listen(LayerMade, self._layer_made)
        hooks.listen(Observed, self._observed)
        pipelines.publish_frozen_draws(hooks)
        pipelines.publish_shuffling(hooks)

    def _note(self, lines: list[Site]) -> None:
        site = self._sites.innermost()
        if site and site not in lines:
            lines.append(site)

    def _layer_made(self, event: LayerMade) -> None:
        if hasattr(event.layer, "reset_states") or hasattr(event.layer, "reset_state"):
            self._layers.append((event.layer, self._sites.innermost()))  # Its arguments are set only later.

    def _observed(self, event: Observed) -> None:
        seen, layers, self._layers = event.observation, self._layers, []
        stateful = (site for layer, site in layers if vars(layer).get("stateful") is True)
        self._pipeline.stateful_layers += filter(None, stateful)
        if seen.step <= _LOOKED_AT_STEP and seen.batch:
            batches = self._batches.setdefault(seen.call, set())
            batches.add(seen.batch)
            if seen.step == _LOOKED_AT_STEP and len(batches) == 1 and self._sees_more_than(seen.batch_size):
                self._pipeline.could_vary.append(seen.call)

    def _sees_more_than(self, rows: int) -> bool:
        """Whether the script holds anything that other batches could come from. Full-batch training mostly does not."""
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame:
            if self._sites.is_users(frame.f_code.co_filename):
                held = [*frame.f_globals.values(), *frame.f_locals.values()]
                if any(_is_a_source(item, rows) for item in held):
                    return True
            frame = frame.f_back
        return False


def _is_a_source(item: Any, rows: int) -> bool:
    if isinstance(item, type) or inspect.ismodule(item):
        return False
    kinds = {kind.__name__ for kind in type(item).__mro__}
    if isinstance(item, tf.data.Dataset) or inspect.isgenerator(item) or kinds & {"PyDataset", "Sequence"}:
        return True
    is_table = bool(kinds & {"ndarray", "EagerTensor", "DataFrame"}) and len(item.shape) > 0
    return is_table and item.shape[0] >= 2 * rows > 0
