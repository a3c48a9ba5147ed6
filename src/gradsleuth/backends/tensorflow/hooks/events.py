"""What the hooks publish. Tensors, ops and tapes in them are TensorFlow's own."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

from ....records import Ending


class Lasting:
    """An event with a start and an end. Its listeners are generators, which yield once in between."""

    result: Any = None
    error: Exception | None = None


@dataclass
class HookMissing:
    """This version of a library lacks what a hook would patch."""

    name: str
    required: bool  # Without it a fault could go unseen.


@dataclass
class ListenerFailed:
    event: Any
    error: Exception


@dataclass(eq=False)
class GradientCall(Lasting):
    """The outermost request for a gradient."""

    api: str  # gradient, jacobian, batch_jacobian, tf.gradients, optimizer or jvp
    targets: list[Any]
    sources: list[Any]
    upstreams: list[Any] | None
    tape: Any = None
    fills_zeros: bool = False
    watched_variables: list[Any] = field(default_factory=list)
    spends_tape: bool = False
    gradients: list[Any] = field(default_factory=list)  # The result, flat.
    tangents: list[Any] = field(default_factory=list)  # In forward mode, where each source gets the one result.


@dataclass
class TapeOpened:
    """Also when it resumes after a pause."""

    tape: Any
    watches_variables: bool


@dataclass
class TapeClosed:
    tape: Any


@dataclass
class TapeReset:
    """It is about to drop all that it has recorded."""

    tape: Any


@dataclass
class TapeWatched:
    tape: Any
    sources: list[Any]


@dataclass
class OpRan:
    op: str
    attrs: tuple[Any, ...]  # Names and values in turn.
    inputs: list[Any]
    outputs: list[Any]


@dataclass
class GraphOpMade:
    op: Any
    imported: bool  # From a saved graph, so the running line did not compute it.


@dataclass
class TensorMade:
    """From a NumPy or Python value."""

    tensor: Any


@dataclass
class ValueLeft:
    """A tensor was read into NumPy or Python. The script gets `array`, which a listener may replace."""

    tensor: Any
    array: Any


@dataclass
class BackwardOp(Lasting):
    """One op's gradient function runs."""

    forward: Any  # On a tape, the very tuple of attributes that the op ran with. In a graph, the op.
    cotangents: list[Any]


@dataclass
class CustomForward(Lasting):
    function: Any
    args: Any
    kwargs: Any


@dataclass
class CustomRecorded:
    """A custom gradient goes onto the tapes. They get `backward`, which a listener may wrap."""

    outputs: list[Any]
    inputs: list[Any]
    backward: Callable[..., Any]


@dataclass
class FunctionCall(Lasting):
    """A `tf.function` is called, which may trace it, run its graph or run its Python."""

    xla: bool


@dataclass
class CompiledCall(Lasting):
    """Eager code runs a function's graph."""

    inputs: list[Any]
    xla: bool


@dataclass
class OpInterpreted(Lasting):
    """An op of a graph is run eagerly, in its place."""

    op: Any


@dataclass
class SessionRun(Lasting):
    """A listener may set `extra` fetches and an empty list of `partitions`, and finds them filled at the end."""

    graph: Any
    fetches: Any
    feeds: dict[Any, Any]
    fetch_now: Callable[[list[Any]], list[Any]]  # With the same feeds, before the run itself.
    run_now: Callable[[Any, dict[Any, Any]], Any]  # With other feeds.
    extra: list[Any] = field(default_factory=list)
    partitions: list[Any] | None = None
    extra_values: list[Any] = field(default_factory=list)


@dataclass
class ModelSaved(Lasting):
    """SavedModel refuses a function that captures a variable which is not in the model, or in `also_keep`."""

    also_keep: list[Any] = field(default_factory=list)


@dataclass
class LayerMade:
    layer: Any


@dataclass
class ModelCompiled:
    pass


@dataclass
class LossScaled:
    pass


class SeedSet:
    """The script has set a global seed."""


@dataclass
class FunctionDrew:
    """A `tf.function` draws random numbers of a kind that can be made equal in all modes."""

    stateful: bool


@dataclass
class NumberDrawn:
    generator: str
    value: Any
    sets_seed: bool


@dataclass(eq=False)
class Loop:
    """One run of a loop in the user's main thread, or of a `fit`."""

    filename: str
    line: int
    length: int | None = None
    on_leave: Callable[[], None] | None = None  # Of a `fit`, which has no gate.
    turns: int = 0
    leaving: bool = False
    is_followed: bool = False  # A listener sets it, to hear of each turn.
    start: int = 0  # Of a `range` that counts by one.
    is_collection: bool = False
    first_item: Any = None  # Of a collection.
    # What `Phases` keeps about it:
    first_count: int = 0
    turns_tried: int = 0
    made: dict[str, int] = field(default_factory=dict)  # The last turn that made weights, or an optimizer.
    set_up: set[str] = field(default_factory=set)  # Which of those the turn around it made before it began.


@dataclass
class LoopStarted:
    loop: Loop


@dataclass
class LoopTurned:
    loop: Loop


@dataclass
class LoopEnded:
    loop: Loop


@dataclass
class Overwriting:
    """A file that outlasts the run is about to be replaced or deleted."""

    name: str


@dataclass
class RunEnding:
    """A listener may change the ending."""

    ending: Ending
