"""Ops and the values that flow between them, from eager code or from a graph. A test can build them by hand."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable

from ....records import Caller, Site
from ....records.arrays import Array
from ....records.evidence import Link
from .. import traits
from ..compat import tensors

# Orders ops, conversions, draws and watches across eager code and graphs.
tick = itertools.count(1).__next__
_CONSTRUCTORS = ("__init__", "build")  # What they compute once has to move out of them.


@dataclass
class Declared:
    """What Keras knows of the values under a tape."""

    masks: dict[Value, Array] = field(default_factory=dict)  # True at the positions that count.
    sample_weights: dict[Value, Array] = field(default_factory=dict)
    model_outputs: list[Value] = field(default_factory=list)
    sequences: list[Value] = field(default_factory=list)  # What recurrent layers returned for each step.
    penalties: list[Value] = field(default_factory=list)
    calls: list[tuple[int, int, Site]] = field(default_factory=list)  # From when to when a line called a layer.


@dataclass(eq=False)
class Tape:
    opener: Caller | None
    watches_variables: bool
    opened: int
    watched: dict[Any, int] = field(default_factory=dict)  # When each tensor was first watched.
    reset_at: Site | None = None  # Where an earlier recording of this tape was dropped.
    before_reset: Tape | None = None
    compiled_calls: set[str] = field(default_factory=set)  # The modes of the functions that it recorded.
    declared: Declared = field(default_factory=Declared)

    @property
    def site(self) -> Site | None:
        return self.opener.site if self.opener else None


class Value:
    """A tensor, as it was when the trace saw it."""

    __slots__ = (
        "bad",
        "digest",
        "dtype",
        "holders",
        "in_function",
        "key",
        "known_at",
        "node",
        "shape",
        "site",
        "tapes",
        "tensor",
        "time",
    )

    def __init__(self, key: Any, dtype: Any, shape: Any, time: int, node: Node | None = None) -> None:
        self.key = key
        self.node = node  # None for a value that came from Python.
        self.dtype = dtype
        self.shape: tuple[int, ...] | None = shape
        self.time = time
        self.site: Site | None = node.site if node else None
        self.tapes: tuple[Tape, ...] = node.tapes if node else ()
        self.tensor: Any = None  # Kept only while a diagnosis may need it.
        self.holders = 0
        self.digest = ""
        self.bad = ""  # "nan" or "inf", where the trace looked.
        self.in_function: bool = node.in_function if node else False
        self.known_at = time  # In a graph, that is later than the op was made.

    @property
    def is_float(self) -> bool:
        return tensors.is_float(self.dtype)

    def array(self) -> Array:
        """None if the trace did not keep it."""
        return None if self.tensor is None or not tensors.is_numeric(self.dtype) else tensors.to_numpy(self.tensor)


@dataclass(eq=False)
class Backward:
    """One run of an op's gradient function."""

    cotangents: list[Value | None]
    results: list[Value | None]
    start: int


@dataclass(eq=False)
class Custom:
    """A hand-written gradient. Its node passes on its first inputs, and is credited for the others."""

    start: int
    defined_at: Site | None
    name: str
    recomputes: bool = False  # It is `tf.recompute_grad`, which runs the forward pass again.
    module: str = ""
    random: bool = False
    runs_python: bool = False  # A value left TensorFlow in its forward or backward pass.
    call_forward: Callable[[list[Any]], list[Any]] | None = None  # Set if the ops do not show all of it.
    call_backward: Callable[..., Any] | None = None  # Records its ops as the node's `backward`.
    plain_backward: Callable[..., Any] | None = None
    parameters: list[str] = field(default_factory=list)  # The name of each flat argument.


@dataclass(eq=False)
class Node:
    op: str
    attrs: dict[str, Any]
    inputs: list[Value]
    time: int
    site: Site | None = None
    tapes: tuple[Tape, ...] = ()
    forward: Node | None = None  # For a backward op: the op whose gradient it is part of.
    in_custom: bool = False
    in_function: bool = False
    callers: tuple[Caller, ...] = ()  # Innermost first, where a diagnosis needs them.
    outputs: list[Value] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)  # The writes that a read sees.
    backward: Backward | None = None
    custom: Custom | None = None
    inner: list[Node] = field(default_factory=list)  # The ops of the functions that a tf.data stage runs.
    by_keras: bool = False  # One of Keras's own layers or losses made it. Known only for an op with an edge.

    @property
    def origin(self) -> Node:
        """The forward op behind a backward op, through any number of derivatives."""
        return self.forward.origin if self.forward else self

    def link(self, blamed: bool = False) -> Link:
        shape = self.outputs[0].shape if self.outputs else None
        return Link(self.op, self.site, "" if shape is None else shape_text(shape), blamed)


@dataclass(eq=False)
class Source:
    name: str
    value: Value  # The tensor, or a variable's handle.
    dtype: Any
    is_variable: bool
    trainable: bool
    gradient: Value | None
    watched_since: int | None  # None where the tape never watched it directly.
    observed: Array = None  # The gradient as the script got it, made dense.


@dataclass
class Escape:
    """A tensor's value was read into NumPy or Python."""

    number: int
    value: Value
    time: int
    site: Site | None
    tapes: tuple[Tape, ...]


@dataclass(eq=False)
class Step:
    """One gradient call and the ops behind it."""

    id: str
    api: str
    site: Site | None
    tape: Tape | None
    time: int
    sources: list[Source]
    targets: list[Value]
    upstreams: list[Value | None]  # The cotangent of each target, where the script gave one.
    fills_zeros: bool = False
    escapes: list[Escape] = field(default_factory=list)
    failed: Node | None = None  # The op whose gradient raised.
    writes: list[Node] = field(default_factory=list)  # To the sources afterwards, where a search waits for them.
    tangents: list[Array] = field(default_factory=list)  # Of forward mode, where each `gradient` is the result.

    @property
    def gradients(self) -> list[Value]:
        return [source.gradient for source in self.sources if source.gradient]

    @property
    def is_plain(self) -> bool:
        """Whether each source got a gradient of its own shape, unlike in a Jacobian or in forward mode."""
        return "jacobian" not in self.api and self.api != "jvp"

    @property
    def since(self) -> int:
        """When the work on this gradient began."""
        return self.tape.opened if self.tape else 0

    def statement_of(self, node: Node) -> Site | None:
        """The line that set the op going, as seen from the tape's block: `model(x)`, not a layer's definition."""
        opener = self.tape and self.tape.opener
        if not node.callers or any(caller.code.co_name.endswith(_CONSTRUCTORS) for caller in node.callers):
            return node.site
        caller = next((c for c in node.callers if opener and c.code is opener.code), node.callers[0])
        return Site(caller.site.file, caller.site.line, node.site.layer if node.site else None)

    def recorded(self, node: Node) -> bool:
        return self.tape is None or node.in_custom or self.tape in node.tapes


def shape_text(shape: Iterable[int]) -> str:
    return str(tuple(shape))


def is_only_read(value: Value) -> bool:
    """Whether it is a variable's own value, with nothing computed from it."""
    return all(node.op in traits.COPIES or not node.inputs for node in ancestors([value]))


def ancestors(
    values: Iterable[Value], through_writes: bool | Callable[[Node], bool] = False, since: int = 0
) -> list[Node]:
    """The nodes behind these values, in the order they ran."""
    pending = [value.node for value in values]
    found: set[Node] = set()
    while pending:
        node = pending.pop()
        if node and node not in found and node.time >= since:
            found.add(node)
            pending += [value.node for value in node.inputs]
            pending += [w for w in node.after if (through_writes(w) if callable(through_writes) else through_writes)]
    return sorted(found, key=lambda node: node.time)


def around(node: Node, later: list[Node], reach: int = 3) -> list[Link]:
    """A short chain of ops through `node`, for the report to draw."""
    chain = [node]
    for _ in range(reach):
        makers = [value.node for value in chain[0].inputs if value.node and value.is_float]
        if makers:
            chain.insert(0, max(makers, key=lambda maker: maker.time))
    before = len(chain)
    for candidate in later:
        if len(chain) < before + reach and any(v.node is chain[-1] for v in candidate.inputs):
            chain.append(candidate)
    return [member.link(blamed=member is node) for member in chain]
