"""The trajectory: the one record of a training, which knows no framework.

A run writes an `Observation` for each gradient that the script takes, an `Update` for each change of the weights, and
at its end an `Inventory` of the weights and optimizers that those refer to by number. Arrays are stored as samples, in
blobs beside the records. `analysis/trajectory.py` joins them all for reading.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from .base import BlobKey, CallId, CallKey, Record, Site, StepId, key_of

WeightNumber = int  # Counts the variables as the script makes them, so it is the same in each run.
OptimizerNumber = int
Time = int  # Orders the events of one run.


@dataclass
class Gradient(Record):
    """For one source."""

    name: str
    shape: list[int]
    dtype: str
    digest: str | None  # None when the gradient is None.
    norm: float = 0.0
    non_finite: int = 0
    weight_norm: float = 0.0
    weight: WeightNumber | None = None  # None for a source that is a plain tensor.
    # Only where two programs are compared:
    whole_value: BlobKey = ""  # Of the weight, to give to the other program.
    set_at: Site | None = None  # The line that last wrote it.


@dataclass
class Fit(Record):
    """The Keras model that is being trained."""

    site: Site | None
    optimizer: OptimizerNumber | None
    trainable: list[WeightNumber]
    frozen: list[WeightNumber]  # Those that a line of the script froze, or tried to unfreeze.
    unfrozen: list[WeightNumber]  # Those that a line had set to trainable when the fit began.


@dataclass
class Statistic(Record):
    """A sample of a variable that the forward pass writes, such as a moving mean."""

    name: str
    shape: list[int]
    site: Site | None
    values: list[float]
    move: float  # Since the previous step.


@dataclass
class Observation(Record):
    """One step: one execution of a gradient call."""

    call: CallId  # The same in every execution mode.
    step: int  # Counts from 1 in each phase.
    site: Site | None
    api: str
    executed: str  # eager, graph, xla, session, eager+graph, or eager+xla
    gradients: list[Gradient]
    target: float | None = None  # The sum of the target's magnitudes.
    digest: BlobKey = ""  # Of all the gradients. Its blob has large samples of them.
    weights: BlobKey = ""  # Of samples of all the sources.
    device: str = ""
    seconds: float = 0.0
    loss_scaled: bool = False  # The script has used loss scaling by now.
    staged_seconds: float | None = None  # The staged gradient alone, once it was compiled.
    sampled: bool = False
    built_only: bool = False  # It has no values: it was put into a graph that never ran, or it raised.
    error: str = ""  # What the backward pass raised.
    after_leaving: Site | None = None  # An earlier loop that was left before its end.
    test: str = ""  # The pytest or unittest test that made the call.
    plain_graph: int = 0  # The number of its graph, if it passes no branch or Python call.
    time: Time = 0
    loss: float | None = None  # The sum of the target, with its sign.
    bad_loss: bool = False  # It is NaN, or a scalar that is Inf.
    scaled: bool = False  # This very loss was multiplied by the loss scale.
    projections: list[float] = field(default_factory=list)  # Of the gradient's sample, on fixed directions.
    samples: BlobKey = ""  # For each source its value and its gradient, at the same entries.
    batch: BlobKey = ""  # A sample of each input. Equal batches have equal keys.
    batch_size: int = 0  # The rows of its largest input.
    other_weights: list[WeightNumber] = field(default_factory=list)  # Trainable and used, but no source.
    fit: Fit | None = None
    count: int = 0  # Its place among all gradients of the run.
    loop_start: int = 0  # What the variable of the script's loop was at step 1, if it counts the steps.
    new_path: bool = False  # It comes after `max_steps`, and runs code that no earlier step ran.
    # Only where two programs are compared:
    forward_pass: int = 0  # Counts the outermost tapes, compiled calls and session runs.
    restored_at: Site | None = None  # A checkpoint was read since the previous step.
    statistics: list[Statistic] = field(default_factory=list)

    @property
    def id(self) -> StepId:
        return f"{self.call}@{self.step}"

    @property
    def key(self) -> CallKey:
        return key_of(self.call)

    @property
    def norm(self) -> float:
        return math.sqrt(sum(gradient.norm * gradient.norm for gradient in self.gradients))

    @property
    def is_finite(self) -> bool:
        return not self.bad_loss and not any(gradient.non_finite for gradient in self.gradients)

    @property
    def sizes(self) -> list[float]:
        """Of the target and the gradient. They compare steps whose values were not kept."""
        return [self.target or 0.0, self.norm]

    @property
    def thread(self) -> str:
        """Empty for the main one."""
        return self.call.partition("/")[2]


@dataclass
class Update(Record):
    """A change of the weights: an optimizer step, or else a write by the script."""

    time: Time
    site: Site | None
    weights: list[WeightNumber]
    moved: list[WeightNumber]
    samples: BlobKey = ""  # For each weight what the optimizer was given, and its value afterwards.
    non_finite: list[WeightNumber] = field(default_factory=list)  # Those that it wrote NaN or Inf into.
    optimizer: OptimizerNumber | None = None
    rate: float | None = None
    iteration: int | None = None  # The script's own step number, as its optimizer counts.
    given_norms: list[float | None] = field(default_factory=list)  # NaN where it is not finite.
    bad_state: str = ""  # A variable of the optimizer that now holds NaN or Inf.
    loss_scale: float = 1.0
    unscales: bool = False  # The optimizer itself divides by the loss scale.
    late: bool = False  # It was noticed only after steps that were not observed.
    overridden: bool = False  # We then set these weights to another program's.


@dataclass(eq=False)
class Weight(Record):
    number: WeightNumber
    name: str
    shape: list[int]
    dtype: str = "float32"
    site: Site | None = None  # Where it, or its layer, was made.
    born: Time = 0  # Zero if we did not see that.
    by_layer: bool = False
    in_tape: bool = False  # It was made while a tape recorded.
    trainable: bool = True
    constrained: bool = False  # Its optimizer projects it after each step.
    initial: str = ""  # The digest of its sample when it was made.
    starts_uniform: bool = False  # All entries were equal then.
    was_loaded: bool = False  # Something set or trained it before its first use.
    moved: bool = False  # Since its first use.
    written_at: Site | None = None  # By the script itself, not by an optimizer.
    written_twice: bool = False  # Another line writes it too.
    unread: bool = False  # Nothing has read it since its last update.
    listed: bool = False  # Some model or module has given it as one of its trainable weights.
    hidden_in: str = ""  # What holds it without listing it.
    missed_at: Site | None = None  # Where its holder's weights were listed before it was one of them.
    frozen_at: Site | None = None
    unfrozen_at: Site | None = None
    # Where two programs are compared, of a variable that is no source of the first step:
    start_norm: float | None = None
    whole_start: BlobKey = ""

    @property
    def size(self) -> int:
        size = 1
        for length in self.shape:
            size *= length
        return size


@dataclass(eq=False)
class Optimizer(Record):
    number: OptimizerNumber
    name: str
    site: Site | None
    compiled: bool = False  # A Keras model got it.
    stateful: bool = False
    updated: list[WeightNumber] = field(default_factory=list)
    updates: int = 0  # Also those after the observed steps.
    # Digests of its largest weight, before its first update and after its last.
    started_from: str = ""
    left_at: str = ""
    rate_ahead: float | None = None  # The next rate above zero that its schedule gives, or zero if there is none.
    scale_read: bool = False  # The script itself reads its loss scale.


@dataclass(eq=False)
class Penalty(Record):
    """A regulariser, or a term that a layer gave to `add_loss`."""

    name: str
    site: Site | None
    weights: list[WeightNumber]
    reached: bool = False  # A backward pass went through it.
    value: float | None = None


@dataclass(eq=False)
class ModalLayer(Record):
    """A layer that acts otherwise in training, such as dropout."""

    name: str
    site: Site | None  # Where it first ran under a tape.
    block: list[WeightNumber]
    trained: bool = False  # It ran in training mode.


@dataclass
class Race(Record):
    """In one run of a session, nothing orders this read of a weight and the write to it."""

    weight: WeightNumber
    reader: str
    writer: str


@dataclass
class Pipeline(Record):
    """Lines of the input pipeline that deserve a closer look."""

    frozen_draws: list[Site] = field(default_factory=list)  # From NumPy or Python, while `Dataset.map` traced.
    shuffles: list[Site] = field(default_factory=list)  # By `fit` or `Dataset.shuffle`.
    stateful_layers: list[Site] = field(default_factory=list)
    could_vary: list[CallId] = field(default_factory=list)  # They repeat one batch, and the script holds more data.


@dataclass
class Metric(Record):
    """What a `fit` reported after each epoch."""

    name: str
    site: Site | None
    values: list[float] = field(default_factory=list)


@dataclass
class Teacher(Record):
    """A model that is called with `training=False` under a tape, on the same input as one that is not."""

    name: str
    site: Site | None
    weights: list[WeightNumber]
    students_weights: list[WeightNumber]


@dataclass
class Inventory(Record):
    weights: list[Weight] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    penalties: list[Penalty] = field(default_factory=list)
    modal_layers: list[ModalLayer] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    all_reduces: list[Site] = field(default_factory=list)  # Where replicas sum arrays, outside a tape.
    pipeline: Pipeline = field(default_factory=Pipeline)
    metrics: list[Metric] = field(default_factory=list)
    teachers: list[Teacher] = field(default_factory=list)
