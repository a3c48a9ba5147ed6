"""Why a gradient is None: where the path from source to target is cut, and how."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from ....records import Site
from ....records.evidence import Cut, Evidence, Link, Trip
from .. import traits
from ..compat import op_calls, tensors
from ..step import model
from ..step.model import Escape, Node, Source, Step, Value

_SUSPECT_LINES = 4


def explain(step: Step, source: Source) -> Cut:
    history = _history(step, source, step.targets)
    certain = _integer_source(source) or _on_the_path(step, source, history)
    evidence = certain or _beside_the_path(step, source, history) or _converted_again(step, source, history)
    evidence = evidence or _unused(step, source, history)
    open_question = certain is None or isinstance(certain, _Comparison)
    cut = Cut(Evidence(**vars(evidence)), _trips_through_python(step, source, history) if open_question else [])
    for found in (cut.evidence, *(trip.evidence for trip in cut.trips)):
        found.at, found.sources = step.id, [source.name]
    return cut


class _Comparison(Evidence):
    """A cut at an op that only gives booleans. That is usually meant, so any other cause is likelier."""


def _history(step: Step, source: Source, values: list[Value]) -> list[Node]:
    """The ops behind these values, through assignments, but not back into earlier training steps."""

    def belongs(write: Node) -> bool:
        if write.inputs[0] is source.value:
            return False
        if step.tape and write.time > step.tape.opened:
            return True
        plain = write.op in traits.ASSIGNMENTS
        return plain and not any(node.forward for node in model.ancestors(write.inputs))

    return model.ancestors(values, through_writes=belongs)


def _found(cause: str, detail: str, site: Site | None, op: str | None = None) -> Evidence:
    return Evidence("none_gradient", cause, detail, op=op, site=site)


def _integer_source(source: Source) -> Evidence | None:
    if tensors.is_float(source.dtype):
        return None
    detail = f"The source has dtype {source.dtype.name}, and only floating-point values have gradients."
    return _found("integer_dtype", detail, source.value.site)


def _dependents(source: Value, history: list[Node]) -> set[Value]:
    """The values that change with the source, by any route that ops show."""
    changed = {source}
    tainted: set[Node] = set()
    for _ in range(2):  # A graph can hold a read before the write that it sees.
        for node in history:
            if node.op not in traits.SHAPE_ONLY and (
                changed.intersection(node.inputs) or tainted.intersection(node.after)
            ):
                changed.update(node.outputs)
                tainted.add(node)
    return changed


def _on_the_path(step: Step, source: Source, history: list[Node]) -> Evidence | None:
    changed = _dependents(source.value, history)
    if not changed.intersection(step.targets):
        return None
    if not _is_watched(step, source):
        return _unwatched(step, source)
    live, cuts = {source.value}, []
    used = {*step.targets, *(value for node in history for value in node.inputs)}
    for node in history:
        fed = [index for index, value in enumerate(node.inputs) if value in live]
        if fed and node.op not in traits.SHAPE_ONLY:
            cut = _how_it_cuts(step, source, node, fed) or _only_indices(node, used)
            if cut is None:
                live.update(value for value in node.outputs if value.is_float or value.dtype == tf.variant)
            else:
                cut.path = model.around(node, history)
                cuts.append(cut)
    # A comparison or a stop_gradient is usually meant; any other cut is the likelier mistake.
    cuts.sort(key=lambda cut: (isinstance(cut, _Comparison), cut.cause == "stop_gradient"))
    if cuts and cuts[0].cause == "stop_gradient":
        cuts[0].meant = bool(step.gradients) or step.fills_zeros
    return cuts[0] if cuts else _across_a_call(step, history)


def _how_it_cuts(step: Step, source: Source, node: Node, fed: list[int]) -> Evidence | None:
    if node.op in traits.WRITES:
        detail = "The value is stored in a variable here, and no gradient flows through an assignment."
        return _found("assignment", detail, node.site, node.op)
    if node.op in traits.COPIES and node.inputs[0] is source.value and source.is_variable and step.tape is None:
        return None
    if step.tape and step.tape.before_reset in node.tapes:
        detail = "This clears the tape, and with it the only recorded path from the source to the target."
        cut = _found("tape_reset", detail, step.tape.reset_at)
        cut.related = [node.site] if node.site else []
        return cut
    if not step.recorded(node):
        when = (
            "before the tape opened"
            if step.tape and node.time < step.tape.opened
            else "while the tape was not recording"
        )
        work = "This gradient was taken" if node.forward else "This op ran"
        detail = f"{work} {when}, so the tape has no record of it."
        cut = _found("outside_tape", detail, step.statement_of(node), node.op)
        cut.related = [site for site in (step.tape and step.tape.site, node.site) if site and site != cut.site]
        return cut
    if source.value in node.inputs and node.time < (source.watched_since or 0):
        return _found("unwatched", "The source is used here, before `tape.watch` is called on it.", node.site, node.op)
    if node.op in traits.STOPS and not node.in_custom:
        return _found("stop_gradient", "Every path to the target goes through this stop_gradient.", node.site, node.op)
    if node.in_custom or node.op in (traits.CALL, traits.READ) or (node.custom and node.backward is None):
        return None
    if node.op == "Cast" and not node.outputs[0].is_float:
        detail = (
            f"The value is cast to {node.outputs[0].dtype.name} here, and only floating-point values have gradients."
        )
        return _found("integer_dtype", detail, node.site, node.op)
    gave_none = node.backward and all(i >= len(node.backward.results) or node.backward.results[i] is None for i in fed)
    if node.custom:
        detail = f"The custom gradient of {node.custom.name} returns None for this input."
        return _found("no_op_gradient", detail, node.custom.defined_at or node.site, node.op) if gave_none else None
    differentiable = any(value.is_float or value.dtype == tf.variant for value in node.outputs)
    if gave_none or not differentiable or not op_calls.has_gradient(node.op):
        if node.op in traits.RUN_NUMPY:
            return _found("numpy", "tf.numpy_function runs NumPy code, which has no gradient.", node.site, node.op)
        detail = f"{node.op} has no gradient, and every path to the target goes through it."
        cut = _found("no_op_gradient", detail, node.site, node.op)
        return _Comparison(**vars(cut)) if all(value.dtype == tf.bool for value in node.outputs) else cut
    return None


def _only_indices(node: Node, used: set[Value]) -> Evidence | None:
    taken = [value for value in node.outputs if value in used]
    if node.in_custom or not taken or not all(value.dtype.is_integer for value in taken):
        return None
    detail = f"The target uses only the indices that {node.op} returns, and those have no gradient."
    return _found("no_op_gradient", detail, node.site, node.op)


def _is_watched(step: Step, source: Source) -> bool:
    """Watched itself, or computed on the tape from something that is."""
    if source.watched_since is not None or step.tape is None:
        return True
    tape = step.tape
    on_tape: set[Value] = set()
    for node in model.ancestors([source.value], since=tape.opened):
        from_variable = node.op in (traits.READ, traits.CALL) and tape.watches_variables
        if tape in node.tapes and (from_variable or any(v in on_tape or v.key in tape.watched for v in node.inputs)):
            on_tape.update(node.outputs)
    return source.value in on_tape


def _unwatched(step: Step, source: Source) -> Evidence:
    tape_site = step.tape.site if step.tape else step.site
    if step.tape and step.tape.before_reset and source.value.key in step.tape.before_reset.watched:
        return _found(
            "tape_reset", "This makes the tape forget the source, which is not watched again.", step.tape.reset_at
        )
    if source.is_variable:
        if source.trainable:
            return _found(
                "unwatched", "This tape has watch_accessed_variables=False, and never watches the variable.", tape_site
            )
        return _found("unwatched", "The variable has trainable=False, so tapes do not watch it.", source.value.site)
    maker = _first_step_from_a_variable(source.value)
    if maker:
        detail = (
            "The source is a plain tensor computed from a variable, not the variable itself, so no tape watches it."
        )
        cut = _found("rebound", detail, maker.site, maker.op)
        cut.path = model.around(maker, [])
        return cut
    cut = _found("unwatched", "The source is a plain tensor, and this tape never watches it.", tape_site)
    cut.related = [source.value.site] if source.value.site else []
    return cut


def _first_step_from_a_variable(value: Value) -> Node | None:
    """The op that began to turn a variable into this tensor of the same shape, as an update or a clip does."""
    chain = [value.node] if value.node and value.node.op not in traits.COPIES else []
    for node in chain:
        makers = [given.node for given in node.inputs if given.node and given.shape == value.shape]
        if any(maker.op == traits.READ for maker in makers):
            return node
        chain += [maker for maker in makers if maker.site == node.site and maker not in chain]
    return None


def _across_a_call(step: Step, history: list[Node]) -> Evidence | None:
    call = next((node for node in reversed(history) if node.op in traits.CALLS), None)
    detail = "The path runs through this compiled function, which passes no gradient along it."
    return _found("function_boundary", detail, call.site, call.op) if call else None


def _beside_the_path(step: Step, source: Source, history: list[Node]) -> Evidence | None:
    """The source is derived from something that the target uses, but the target does not use the source."""
    maker = source.value.node
    if maker is None or source.is_variable:
        return None
    if maker.op in traits.CALLS and maker in history:
        detail = (
            "Source and target both come out of this tf.function. A tape outside sees the call as one op, "
            "so not the path inside."
        )
        return _found("function_boundary", detail, maker.site, maker.op)
    used = {value for node in history for value in node.inputs}
    parent = next((value for value in maker.inputs if value.is_float or tensors.is_resource(value.dtype)), None)
    for _ in range(4):
        if parent is None or parent in used or parent.node is None or not parent.node.inputs:
            break
        parent = parent.node.inputs[0]
    if parent is None or parent not in used:
        return None
    what = (
        "a second read of the value, which is a new tensor"
        if maker.op in traits.COPIES
        else f"a new tensor that {maker.op} makes here"
    )
    cut = _found(
        "separate_read",
        f"The gradient is taken with respect to {what}. The target was computed from the same value, "
        "but not from this tensor, so the gradient is None.",
        step.statement_of(maker) if maker.site and maker.site.layer else maker.site,
        maker.op,
    )
    cut.path = model.around(maker, [])
    return cut


def _converted_again(step: Step, source: Source, history: list[Node]) -> Evidence | None:
    """The target got the array that the source was made from, not the source."""
    numbers = source.value.array()
    if source.value.node or numbers is None or np.unique(numbers).size < 2:
        return None
    for node in history:
        arrays = (value.array() for value in node.inputs if value.node is None and value.shape == numbers.shape)
        if any(array is not None and np.array_equal(array.astype(numbers.dtype), numbers) for array in arrays):
            detail = "The target is computed from another tensor with the same numbers, not from the source itself."
            cut = _found("separate_read", detail, step.statement_of(node), node.op)
            cut.related = [source.value.site] if source.value.site else []
            return cut
    return None


def _unused(step: Step, source: Source, history: list[Node]) -> Evidence:
    if step.tape is None and source.is_variable and not any(map(_reads_a_variable, history)):
        detail = "The target is computed from constants and fed values alone. A value from `session.run` is a constant."
        return _found("unused", detail, step.targets[0].site or step.site)
    if not step.gradients and step.tape and not any(step.tape in target.tapes for target in step.targets):
        maker = step.targets[0].node
        if maker is None and step.targets[0].site:
            return _found(
                "unused", "The target is a constant made here, not computed from the source.", step.targets[0].site
            )
    cut = _found("unused", "The target is not computed from this source at all.", step.site)
    cut.related = [source.value.site] if source.value.site else []
    # An optimizer without a var_list asks for every variable, and the ZERO option says None is expected.
    cut.meant = step.fills_zeros or (step.api == "optimizer" and bool(step.gradients))
    return cut


def _reads_a_variable(node: Node) -> bool:
    return node.op == traits.READ or any(tensors.is_resource(value.dtype) for value in node.inputs)


def _trips_through_python(step: Step, source: Source, history: list[Node]) -> list[Trip]:
    from_python = [value for node in history for value in node.inputs if value.node is None] + [
        target for target in step.targets if target.node is None
    ]
    last_born = max((value.time for value in from_python), default=0)
    earlier = [escape for escape in step.escapes if escape.time < last_born]
    changed = _dependents(source.value, _history(step, source, [escape.value for escape in earlier]))
    by_line: dict[tuple[str, int] | None, list[Escape]] = {}
    for escape in reversed(earlier):
        if escape.value in changed:
            by_line.setdefault((escape.site.file, escape.site.line) if escape.site else None, []).append(escape)
    return [
        Trip(_trip(group[0], history), [escape.number for escape in group])
        for group in list(by_line.values())[:_SUSPECT_LINES]
    ]


def _copies_weights(escape: Escape, history: list[Node]) -> bool:
    """A variable's own value left, and a variable behind the target was then given an array of that shape."""
    written = [node.inputs[1] for node in history if node.op in traits.ASSIGNMENTS and node.time > escape.time]
    return model.is_only_read(escape.value) and any(value.shape == escape.value.shape for value in written)


def _trip(escape: Escape, history: list[Node]) -> Evidence:
    site = escape.site and Site(escape.site.file, escape.site.line)
    if _copies_weights(escape, history):
        detail = (
            "The weights are copied here as plain numbers. The target uses the copy, which has no link to the original."
        )
        cut = _found("weight_copy", detail, site)
    else:
        cut = _found(
            "numpy",
            "The value leaves TensorFlow here, as a NumPy array or a Python number, and comes back as a constant.",
            site,
        )
    back = [
        node for node in history if any(v.node is None and v.is_float and v.time > escape.time for v in node.inputs)
    ]
    before = [escape.value.node.link()] if escape.value.node else []
    cut.path = [
        *before,
        Link("to NumPy", site, model.shape_text(escape.value.shape or ()), True),
        *(n.link() for n in back[:2]),
    ]
    return cut
