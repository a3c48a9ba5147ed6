"""Follows a NaN or Inf that came with the data back into `Dataset.map` or a generator, and to its example."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from ...stopwatch import Stopwatch
from .. import traits
from ..capture.op_recorder import OpRecorder
from ..capture.sites import Sites
from ..compat import datasets, tensors
from ..engine import non_finite
from ..hooks import functions, yields
from ..hooks.patching import Hooks, Wrapper
from ..step.model import Step, Tape, Value

_PIPELINES_KEPT = 3
_SECONDS_PER_STAGE = 5.0


class BadData:
    """It goes through a pipeline from its end, and draws each `map`'s elements again until one comes out bad. That
    element is then mapped op by op. What a generator yielded has been noted as the script ran.
    """

    def __init__(self, hooks: Hooks, sites: Sites, recorder: OpRecorder) -> None:
        self._hooks, self._sites, self._recorder = hooks, sites, recorder
        self._pipelines: list[Any] = []  # The latest first.

        @hooks.wrap(datasets.ITERATOR, "__init__", required=False)
        def _(original: Wrapper, iterator: Any, dataset: Any = None, *args: Any, **kwargs: Any) -> None:
            if dataset is not None and not tensors.is_our_work() and tf.executing_eagerly():
                self._pipelines = [dataset, *self._pipelines][:_PIPELINES_KEPT]
            original(iterator, dataset, *args, **kwargs)

    def trace(self, step: Step, at_the_step: Evidence) -> Evidence:
        """More exact evidence than that the data already holds it, or else the same."""
        value = non_finite.bad_input(step)
        batch = value.array() if value else None
        if value is None or batch is None or not batch.ndim:
            return at_the_step
        is_piped = value.node is not None and value.node.op in traits.PIPELINE_OUTPUTS
        pipelines = self._pipelines if is_piped else []
        found = next(filter(None, (self._in_stage(one, step, at_the_step) for one in pipelines)), None)
        found = found or self._in_a_generator(batch, is_piped, at_the_step)
        if found is None:
            return _placed(at_the_step, _first_bad(batch), "row", " of the batch")
        if found.site != at_the_step.site:
            found.related = list(filter(None, [at_the_step.site]))
        return found

    def _in_stage(self, stage: Any, step: Step, known: Evidence) -> Evidence | None:
        for tensor in datasets.arrays_in(stage):
            if _is_bad(tensor):
                return _placed(known, _first_bad(tensors.to_numpy(tensor)), "example")
        earlier = datasets.inputs_of(stage)
        function = datasets.mapped_function(stage)
        found = self._in_map(function, earlier[0], step) if function else None
        return found or next(filter(None, (self._in_stage(one, step, known) for one in earlier)), None)

    def _in_map(self, function: Any, earlier: Any, step: Step) -> Evidence | None:
        """None if this map makes no bad value, though it may pass one on."""
        watch, examples, is_batched = Stopwatch(), 0, datasets.has_stage(earlier, "Batch")
        for given in datasets.flat_elements(earlier):
            if watch.is_past(_SECONDS_PER_STAGE):
                break
            result = self._op_by_op(function, given) if any(map(_is_bad, datasets.call(function, given))) else None
            if result is None:
                examples += len(given[0]) if is_batched and given[0].shape.rank else 1
                continue
            evidence = non_finite.explain_value(result, step)
            if evidence.cause in ("input", "unknown"):
                return None
            position = _first_bad(result.array())
            row, columns = (position[0], position[1:]) if is_batched and position else (None, position)
            example: int | None = examples + (row or 0)
            if datasets.has_stage(earlier, "Shuffle") or datasets.has_stage(earlier, "Filter"):
                example = _place_in_the_source(earlier, given, row)
            evidence.detail = f"In `Dataset.map`, {evidence.detail}"
            evidence.cause, evidence.path = "in_the_data", []
            return _placed(evidence, (example, *columns), "example")
        return None

    def _op_by_op(self, function: Any, given: list[Any]) -> Value | None:
        """None if it is finite this time, as a random augmentation may be."""
        self._recorder.keeping = Tape(None, False, 0)
        with tensors.as_the_script():
            interpreter = functions.interpreter(self._hooks, {}, writes=False)
            results = interpreter.call(function.graph, [*given, *function.captured_inputs])
        return next((self._recorder.value_of(result) for result in results if _is_bad(result)), None)

    def _in_a_generator(self, batch: Array, is_piped: bool, known: Evidence) -> Evidence | None:
        """The item must be the one in the batch, unless a pipeline that made no bad value may have changed it."""
        items = [item for item in yields.bad_items if _holds_the_same(item.array, batch)]
        for item in items[:1] or (yields.bad_items[:1] if is_piped else []):
            word = "NaN" if np.isnan(item.array).any() else "Inf"
            detail = f"This line {'reads data that already holds' if item.was_given else 'makes'} the {word}."
            evidence = dataclasses.replace(known, detail=detail, site=self._sites.at(item.filename, item.line), op=None)
            evidence.cause = "input" if item.was_given else "in_the_data"
            position = _first_bad(item.array)
            if item.array.ndim < batch.ndim:
                return _placed(evidence, (item.number, *position), "example")
            evidence = _placed(evidence, position, "row", f" of the generator's batch {item.number}")
            evidence.facts["batch"] = item.number
            return evidence
        return None


def _is_bad(tensor: Any) -> bool:
    return tensors.is_eager(tensor) and tensor.dtype.is_floating and bool(arrays.count_non_finite(tensor.numpy()))


def _first_bad(array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmin(np.isfinite(arrays.computable(array))), array.shape)))


def _holds_the_same(item: Array, batch: Array) -> bool:
    row = arrays.computable(batch)[_first_bad(batch)[0]].reshape(-1)
    if item.size % row.size:
        return False
    return bool(np.isclose(item.reshape(-1, row.size), row, rtol=1e-2, equal_nan=True).all(axis=1).any())


def _place_in_the_source(stage: Any, given: list[Any], row: int | None) -> int | None:
    """Of the one example in the pipeline's arrays that equals this element."""
    tables = [tensor.numpy() for one in datasets.all_stages(stage) for tensor in datasets.arrays_in(one)]
    for tensor in given:
        example = np.asarray(tensor.numpy() if row is None or not tensor.shape.rank else tensor.numpy()[row])
        for table in (table for table in tables if np.ndim(table) and table.shape[1:] == example.shape):
            (places,) = np.nonzero((table == example).reshape(len(table), -1).all(axis=1))
            if len(places) == 1:
                return int(places[0])
    return None


def _placed(evidence: Evidence, position: tuple[int | None, ...], unit: str, within: str = "") -> Evidence:
    facts = {unit: position[0] if position else None, "column": position[-1] if len(position) > 1 else None}
    facts = {name: index for name, index in facts.items() if index is not None}
    where = ", ".join(f"{name} {index}" for name, index in facts.items())
    detail = f"{evidence.detail} It is in {where}{within}, counting from 0." if where else evidence.detail
    return dataclasses.replace(evidence, detail=detail, facts={**evidence.facts, **facts})
