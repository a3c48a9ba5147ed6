"""Writes a trace down as digests, so that it can be aligned with one from another process."""

from __future__ import annotations

import numpy as np

from ....records import Site, arrays
from ....records.evidence import Evidence, LineSamples, Tensor, Trace
from .. import traits
from ..compat import tensors
from ..step import model
from ..step.model import Node, Step, Value

_WEIGHTS = np.cos(np.arange(4096) * 2.399963)


def trace_of(step: Step, digest: str, with_history: bool = False, with_digests: bool = True) -> Trace:
    since = 0 if with_history else step.since
    nodes = model.ancestors(step.gradients + step.targets, through_writes=with_history, since=since)
    exported: list[Tensor] = []
    numbers: dict[Value, int] = {}
    writes: dict[Node, int] = {}

    def add(value: Value, node: Node | None) -> int:
        if value not in numbers:
            inputs = [add(given, None) for given in node.inputs] if node else []
            inputs += [writes[write] for write in node.after if write in writes] if node else []
            numbers[value] = len(exported)
            exported.append(_tensor(value, node, inputs, with_digests))
            if node and node.forward and node.forward.outputs:
                exported[-1].forward = numbers.get(node.forward.outputs[0])
        return numbers[value]

    for node in nodes:
        for value in node.inputs:
            add(value, None)
        for value in node.outputs:
            add(value, node)
        if node.op in traits.WRITES:  # It has no output, but the next read shows what it did.
            given = [numbers[value] for value in node.inputs] + [
                writes[write] for write in node.after if write in writes
            ]
            writes[node] = len(exported)
            exported.append(Tensor("", "", 0.0, 0.0, node.op, node.site, given))
    trace = Trace(digest, exported, targets=[add(value, None) for value in step.targets])
    for source in step.sources:
        readers = [node for node in nodes if node.op == traits.READ and node.inputs[0] is source.value]
        reads = [node.outputs[0] for node in readers] if source.is_variable else [source.value]
        trace.reads.append([numbers[value] for value in reads if value in numbers])
        trace.gradients.append(add(source.gradient, None) if source.gradient else None)
    return trace


def line_samples(step: Step) -> LineSamples:
    last: dict[Site, Value] = {}
    for node in model.ancestors(step.targets, since=step.since):
        for value in node.outputs[:1]:
            if node.site and not node.forward and value.is_float and value.tensor is not None:
                last[Site(node.site.file, node.site.line)] = value
    shapes = [model.shape_text(value.shape or ()) for value in last.values()]
    return LineSamples(list(last), shapes, arrays.encode([arrays.small_sample(v.array()) for v in last.values()]))


def _origin(value: Value) -> str:
    if value.node is None:
        return ""
    drawn = value.node.op != traits.READ and any(node.op in traits.DRAWS for node in model.ancestors([value]))
    return "drawn" if drawn else value.node.op


def _tensor(value: Value, node: Node | None, inputs: list[int], with_digest: bool) -> Tensor:
    array = value.array()
    norm = projection = 0.0
    if array is not None:
        sample = np.nan_to_num(arrays.computable(arrays.sample(array, len(_WEIGHTS))).real.astype(np.float64))
        norm, projection = arrays.norm(sample), float(np.sum(sample * _WEIGHTS[: sample.size]))
    return Tensor(
        value.digest or (arrays.digest(array) if with_digest and array is not None else ""),
        "" if value.shape is None else model.shape_text(value.shape),
        norm,
        projection,
        node.op if node else None,
        value.site,
        inputs,
        backward=bool(node and node.forward),
        in_function=value.in_function,
        random=traits.randomness(node.op, node.attrs) if node else "",
        known_at=value.known_at,
        is_float=value.is_float,
        size=0 if array is None else int(array.size),
        origin="" if node else _origin(value),
    )


def pipeline_suspects(step: Step) -> list[Evidence]:
    """The tf.data stages behind this gradient that can differ between runs, likeliest first."""
    stages = [node for node in model.ancestors(step.targets, through_writes=True) if node.op in traits.PIPELINE_STAGES]
    found = [evidence for node in stages for evidence in _ways_to_vary(node)]
    return sorted(found, key=lambda evidence: evidence.cause != "unseeded")


def _ways_to_vary(node: Node) -> list[Evidence]:
    def varying(cause: str, detail: str, where: Node) -> Evidence:
        related = [node.site] if node.site and node.site != where.site else []
        return Evidence(
            "run_to_run", cause, detail, op=where.op, site=where.site, related=related, path=[node.link(True)]
        )

    if node.op in traits.SHUFFLES:
        seeds = [value.array() for value in node.inputs[2:4] if tensors.is_numeric(value.dtype)]
        unseeded = len(seeds) == 2 and all(seed is not None and not seed for seed in seeds)
        return (
            [varying("unseeded", "This tf.data shuffle has no seed, and TensorFlow has no global one.", node)]
            if unseeded
            else []
        )
    kinds = [(part, traits.randomness(part.op, part.attrs)) for part in node.inner]
    found = [
        varying("unseeded", f"{part.op} in this tf.data stage has no seed, and TensorFlow has no global one.", part)
        for part, kind in kinds
        if kind == "unseeded"
    ]
    if node.op in traits.PARALLEL_STAGES:
        for part, kind in kinds:
            if kind == "seeded" or part.op in traits.SHARE_A_GENERATOR:
                found.append(
                    varying(
                        "input_pipeline",
                        f"Parallel calls of this tf.data stage race for the state of one {part.op}, "
                        "so which example gets which random number varies.",
                        part,
                    )
                )
        if node.attrs.get("deterministic") in ("false", b"false") or node.attrs.get("sloppy"):
            found.append(
                varying("input_pipeline", "This parallel tf.data stage may return its elements in any order.", node)
            )
    return found
