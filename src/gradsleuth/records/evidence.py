"""What the engine finds in a captured step. None of it is kept across releases."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .. import thresholds
from . import Record, Site

Packed = str  # Arrays, as `arrays.encode` writes them.

# What a constant does in a target, as `engine/roles.py` finds it.
TERM, TARGET, FACTOR, STATE, PART = "term", "target", "factor", "state", "part"
COPY = "copy"  # Computed from a copy of the weights.
DELIBERATE = (TARGET, FACTOR, STATE)
PENALTY = "penalty"  # The op of a loss term that Keras lists in `model.losses`.


@dataclass
class Link(Record):
    """One op in the drawing around a fault."""

    op: str
    site: Site | None
    shape: str = ""
    blamed: bool = False


@dataclass
class Reproducer(Record):
    code: str
    expected: str = ""
    actual: str = ""
    output: str = ""


@dataclass
class Evidence(Record):
    symptom: str
    cause: str
    detail: str
    at: str = ""
    op: str | None = None
    site: Site | None = None
    sources: list[str] = field(default_factory=list)
    related: list[Site] = field(default_factory=list)
    path: list[Link] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # Figures for the reader of `findings.json`.
    meant: bool = False  # An expert may want this, so it is a note.
    unconfirmed: str = ""  # Why we could not tell whether it is a fault, which makes it a gap.
    reproducer: Reproducer | None = None
    witness: Packed = ""  # Values of the `sources` at which the step fails.


@dataclass
class Found(Record):
    """The result of a search that was carried to its end. Empty means that there is nothing."""

    evidence: list[Evidence] = field(default_factory=list)


@dataclass
class Trip(Record):
    """A line where values leave TensorFlow. It is the cause of a cut if nudging them changes the target."""

    evidence: Evidence
    escapes: list[int]


@dataclass
class Cut(Record):
    evidence: Evidence
    trips: list[Trip] = field(default_factory=list)  # Each would explain it better.


@dataclass
class Cuts(Record):
    cuts: list[Cut]
    target: Target


@dataclass
class Target(Record):
    digest: str


@dataclass
class DeadSignal(Record):
    evidence: Evidence | None
    cuts: Cuts  # Of sources whose None TensorFlow was asked to fill with zeros.


@dataclass
class Heading(Record):
    """A direction in which to move the sources, and how the escaping values move with them."""

    tangents: Packed
    autodiff: float
    length: float


@dataclass
class Detour(Record):
    """Values that depend on a source left TensorFlow, and constants came back afterwards."""

    escapes: list[int]
    sites: list[Site | None]  # Of each escape.
    headings: list[Heading]
    step: float
    scale: float
    constants: Packed
    cotangents: Packed  # Of the constants.
    roles: list[str]  # Of the constants.
    sources: list[str]
    given_value: dict[str, Any] | None  # The whole gradient, if there is a heading for each of its entries.


@dataclass
class EarlyDetour(Record):
    """Values that depend on a source left TensorFlow before the tape, and terms of the target came from Python."""

    trips: list[Trip]
    since: int  # The number of the first escape.
    constants: Packed
    roles: list[str]


@dataclass
class Constants(Record):
    values: Packed


@dataclass
class ValueCheck(Record):
    result: str  # agrees, disagrees, kink, unsettled, no_path, skipped, or unchecked with a reason
    reason: str = ""
    autodiff: float | None = None
    differences: float | None = None
    precision: float | None = None  # Relative distance of the script's gradient from float64.
    seconds: float = 0.0
    surrogates: list[Link] = field(default_factory=list)  # Ops whose own gradient has no true value.
    evidence: list[Evidence] = field(default_factory=list)
    detour: Detour | None = None
    early_detour: EarlyDetour | None = None


@dataclass
class UsedOp(Record):
    op: str
    site: Site | None
    count: int
    training: bool | None = None
    simulated: float | None = None


@dataclass
class Invariant(Record):
    """What one step shows of masks, or of examples. Unless it was `measured`, the `reason` says why not."""

    measured: bool = False
    evidence: list[Evidence] = field(default_factory=list)
    reason: str = ""
    failed: bool = False  # The check applies, and we could not make it.


@dataclass
class Scaling(Record):
    """An op between a term and the target."""

    node: int  # Tells the ops of one step apart.
    op: str
    site: Site | None
    factor: float  # By which it multiplies each entry, without the sign.


@dataclass
class LossTerm(Record):
    """A value whose entries the target adds up."""

    op: str
    site: Site | None
    shape: list[int]
    mass: float  # The number of its entries, each counted by its mask or sample weight.
    magnitude: float
    digest: str
    of_data: bool  # It comes from a layer that the batch went through.
    path: list[Scaling]  # From the target down.


@dataclass
class LossTerms(Record):
    terms: list[LossTerm]
    draws_at: Site | None = None  # The step's first random op.


@dataclass
class Standing(Record):
    """How the predictions of one step do against their labels."""

    loss: float
    with_mean_prediction: float  # The loss if every example got the batch's mean prediction.
    agreement: float | None  # The correlation of the predictions with the labels, where they have one shape.
    work: float  # The size of the step, in ops.


@dataclass
class Curve(Record):
    """The loss of one training. As a share, 1 is the best constant prediction and 0 a perfect one."""

    label: str
    steps: list[int]
    shares: list[float]
    cures: bool = False


@dataclass
class FailingStage(Record):
    """Why a loop does not learn. With neither `evidence` nor a `rate`, nothing speaks against it."""

    exempt: str = ""  # Why it need not learn.
    constant: float = 0.0  # The loss of the best constant prediction.
    perfect: float = 0.0
    skill: float = 0.0  # The part of the way from the one to the other that the script has come.
    evidence: Evidence | None = None
    curves: list[Curve] = field(default_factory=list)
    rate: float = 0.0  # At which the reference optimizer learns with nothing replaced.
    distance: float = 0.0  # How far it moved a typical weight for that.


@dataclass
class Inspection(Record):
    value: ValueCheck
    ops: list[UsedOp]
    broadcasts: list[Evidence]
    principal: bool = True  # A first or last step, or a new path. Only those have the lists.
    losses: list[Evidence] = field(default_factory=list)
    # Digests of what Python decides inside the functions: their path and numbers, and the same with their arrays.
    python: list[str] = field(default_factory=list)
    trace: Trace | None = None  # Of the first steps, for `diff`.
    invariants: dict[str, Invariant] = field(default_factory=dict)  # By symptom.
    standing: Standing | None = None  # Of a loop's last steps.
    stale_copies: list[Evidence] = field(default_factory=list)
    harmless_zeros: list[str] = field(default_factory=list)  # Those of `Inspect.zeros`, if nothing blocks them.
    nan_risk: Evidence | None = None
    risk_left_open: str = ""  # Why the search for that did not end.


@dataclass
class Noise(Record):
    """How far rounding alone can move a gradient, as a relative distance."""

    last_bits: float
    from_float64: float | None

    @property
    def size(self) -> float:
        return max(self.last_bits, self.from_float64 or 0.0)

    @property
    def can_tell(self) -> bool:
        return self.size <= thresholds.MOSTLY_NOISE

    def explains(self, distance: float) -> bool:
        return distance <= min(thresholds.NOISE_MARGIN * self.size, thresholds.MOST_ROUNDING)


@dataclass
class Tensor(Record):
    """A tensor in an exported trace."""

    digest: str
    shape: str
    norm: float
    projection: float
    op: str | None  # None for a value that came from Python.
    site: Site | None
    inputs: list[int]
    backward: bool = False
    in_function: bool = False
    random: str = ""  # "", "stateless", "seeded" or "unseeded"
    known_at: int = 0
    is_float: bool = False
    size: int = 0
    forward: int | None = None  # For a backward op: the output of the op whose gradient it is part of.
    origin: str = ""  # For one that was made before the tape opened: `drawn`, or the op that made it.


@dataclass
class Draw(Record):
    """One call of a random generator outside TensorFlow, or with no generator, a number that a line assigned."""

    generator: str
    site: Site | None
    digest: str
    time: int
    sets_seed: bool = False


@dataclass
class Trace(Record):
    """The tensors that reach one observation, in the order they were made."""

    digest: str
    tensors: list[Tensor]
    draws: list[Draw] = field(default_factory=list)
    pipeline: list[Evidence] = field(default_factory=list)  # tf.data stages that can vary.
    race: Evidence | None = None
    targets: list[int] = field(default_factory=list)
    reads: list[list[int]] = field(default_factory=list)  # Where each source comes in.
    gradients: list[int | None] = field(default_factory=list)  # Of each source.


@dataclass
class LineSamples(Record):
    """A sample of the last value that each line gave to the target."""

    sites: list[Site]
    shapes: list[str]
    values: Packed


@dataclass
class PythonValue(Record):
    digest: str
    text: str


@dataclass
class OutlinedOp(Record):
    op: str
    site: Site | None
    constants: list[PythonValue]


@dataclass
class Outline(Record):
    """The ops of a step that ran inside a `tf.function`, with the values that Python gave them."""

    ops: list[OutlinedOp]
    draws: list[str]  # The kinds of randomness inside functions.
