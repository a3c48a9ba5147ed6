"""The shape of `findings.json`. Released fields stay as they are; a new one needs a default."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from gradsleuth.analysis.learning import Trend
from gradsleuth.records import FORMAT, Site
from gradsleuth.records.evidence import Curve, Link
from gradsleuth.results import phrases
from gradsleuth.results.ledger import GPU, RUNS, Entry, Status

NO_GPU = "not tested on a GPU"
_WHAT_MOVED = {
    "scaling": "the scale of the gradient",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "draws": "the random numbers",
}
_FIRST_SYMPTOMS = [
    *("none_gradient", "weights_reset", "non_finite", "wrong_gradient", "zero_gradient", "mismatch", "run_to_run"),
    *("broadcast", "gpu_risk", "precision_loss", "rounding"),
]


class ResultModel(BaseModel):
    """A part of a result file. JSON has no NaN or Inf, so those are written as null."""

    model_config = ConfigDict(ser_json_inf_nan="null")


class Cure(ResultModel):
    setting: str
    result: str
    worked: bool


class Fix(ResultModel):
    """An edit of the script that was tried, and held."""

    title: str  # What it does, as in "take the gradient of `x` inside the tape".
    result: str  # What the trial measured.
    loss_before: float | None = None  # At the end of the steps that both ran. None where there was no finite one.
    loss_after: float | None = None
    diff: str = ""  # To read. Of a notebook it shows the cells, where the file in `Finding.patch` has JSON.
    command: str = ""  # That applies `Finding.patch`.


class Finding(ResultModel):
    symptom: str
    cause: str
    severity: Literal["fault", "note"]
    op: str | None = None
    file: str | None = None
    line: int | None = None
    message: str
    advice: str = ""
    id: str = ""
    cell: int | None = None
    step: int | None = None
    test: str | None = None
    layer: str | None = None
    code: str | None = None
    evidence: str = ""
    sources: list[str] = []
    facts: dict[str, Any] = {}
    cures: list[Cure] = []
    curves: list[Curve] = []  # The loss as written, and under each substitution.
    consequences: list[str] = []  # The messages of the findings that follow from this one.
    basis: Literal["measured", "predicted"] = "measured"
    runs: int = 0
    example_runs: list[str] = []  # Some of their `run_id`s.
    unexpected: bool = False
    accepted: bool = False  # The baseline has it, so it is among the `ignored`.
    path: list[Link] = []
    reproducer: str | None = None
    witness: str | None = None  # The file with weights at which the step fails.
    patch: str | None = None  # The file with the diff of the `fix`.
    fix: Fix | None = None
    why_no_patch: str = ""  # With each edit that was tried. Empty where none was looked for.
    cured_in: list[str] = []  # The scenario's variants that were shown to be free of it.

    @property
    def is_a_difference(self) -> bool:
        return self.symptom == "differs_from_reference"

    @property
    def place(self) -> str:
        if self.file is None:
            return ""
        return f"{self.file}, cell {self.cell}, line {self.line}" if self.cell else f"{self.file}:{self.line}"


class Distance(ResultModel):
    """None stands for an infinite distance: a gradient that is missing or not finite on one side only."""

    variable: str
    bitwise_equal: bool
    absolute: float | None
    relative: float | None
    ulp: float | None


class Comparison(ResultModel):
    """The effect of one value of one axis, from the pair of runs that differs most."""

    axis: str
    value: str
    baseline: str
    verdict: Literal["identical", "rounding", "mismatch", "not_compared"]
    conditions: str = ""
    reason: str = ""
    relative: float | None = 0.0
    op: str | None = None
    variables: list[Distance] = []


class ExpectationResult(ResultModel):
    when: dict[str, list[str]]
    present: list[str]
    absent: list[str]
    result: Literal["met", "not_met", "not_tested"]
    reason: str = ""


class VersionResult(ResultModel):
    env: str
    tf_version: str
    tested: bool
    faults: dict[str, str]  # Each symptom that is present, with anything that sets this version apart.
    error: str = ""


class OracleResult(ResultModel):
    where: str
    result: str
    autodiff: float | None = None
    differences: float | None = None


class VariantDistance(ResultModel):
    """At the first step alone."""

    variant: str
    relative: float | None


class Spot(ResultModel):
    op: str | None = None
    site: Site | None = None
    code: str = ""

    def quote(self, files: dict[str, str]) -> None:
        lines = files.get(self.site.file, "").split("\n")[self.site.line - 1 : self.site.line] if self.site else []
        self.code = "".join(lines).strip()


class Parting(ResultModel):
    """The first step at which two programs differ by more than rounding."""

    step: int
    cause: str
    variable: str = ""
    relative: float | None = None
    of_reference: float | None = None  # A gradient's distance, over the norm of the reference's.
    old: Spot
    new: Spot
    detail: str
    state: str = ""  # What a run that resumes would have lost.
    lost: str = ""  # The same, if it did resume.


class Agreement(ResultModel):
    """A program against its reference."""

    reference: str
    verdict: Literal["agrees", "parts", "not_compared"]
    reason: str = ""
    parting: Parting | None = None
    remarks: list[str] = []
    steps: list[int] = []  # Those whose gradients were compared, at equal weights.
    distances: dict[str, list[float]] = {}  # By variable, for each of those steps.
    weights: list[float] = []  # The distance of the weights that each of them would have begun with.

    @property
    def sentence(self) -> str:
        if self.parting:
            moved = _WHAT_MOVED.get(self.parting.cause, f"the {self.parting.cause}")
            size = f": its gradient is off {phrases.size(share)}" if (share := self.parting.of_reference) else ""
            return f"differs from `{self.reference}` at step {self.parting.step}, first in {moved}{size}"
        if self.verdict == "agrees":
            return f"has the same gradient as `{self.reference}` in {phrases.steps(self.steps)}, up to rounding"
        so_far = f" beyond {phrases.steps(self.steps)}" if self.steps else ""
        return f"not compared with `{self.reference}`{so_far}: {self.reason}"


class Surveyed(ResultModel):
    """A row of `survey.csv`."""

    op: str
    input: str = ""
    dtype: str = ""
    order: int | None = None
    setting: dict[str, str]
    tf_version: str = ""
    gpu_model: str = ""
    verdict: str  # ok, unsupported, not_checked or a symptom
    reason: str = ""
    qualifier: Literal["", "raw_op_only", "not_promised"] = ""  # Why a symptom is not held against TensorFlow.
    on_floats_and_cpus: bool = False  # By the registry. Unknown in a survey of some ops.

    @property
    def has_symptom(self) -> bool:
        return self.verdict not in ("ok", "unsupported", "not_checked")

    @property
    def is_fault(self) -> bool:
        return self.has_symptom and not self.qualifier


class Learning(ResultModel):
    """What the loss did in one training loop. A loss that is not finite is None."""

    file: str | None
    line: int | None
    cell: int | None = None
    first_loss: float | None
    last_loss: float | None
    verdict: Trend
    steps: int
    constant_loss: float | None = None  # Of the best constant prediction, where the model does no better.
    metric: str | None = None  # The first one of a `fit`, after its first and its last observed epoch.
    first_metric: float | None = None
    last_metric: float | None = None

    @property
    def sentence(self) -> str:
        first, last = ("NaN or Inf" if loss is None else f"{loss:.3g}" for loss in (self.first_loss, self.last_loss))
        where = f" (cell {self.cell}, line {self.line})" if self.cell else f" ({self.file}:{self.line})"
        course = {
            "falls": f"falls from {first} to {last}",
            "rises": f"rises from {first} to {last}",
            "flat": f"stays flat, from {first} to {last},",
            "unclear": f"goes from {first} to {last}, with no clear trend,",
        }
        if self.first_loss is None and self.last_loss is None:
            course["unclear"] = "is NaN or Inf from the start,"
        if self.constant_loss is not None:
            course["flat"] = (
                f"goes from {first} to {last}, no better than a constant prediction ({self.constant_loss:.3g}),"
            )
        return f"The loss {course[self.verdict]} in {phrases.count(self.steps, 'step')}{where if self.file else ''}."


class Unchecked(ResultModel):
    what: str
    reason: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None


class ScriptResult(ResultModel):
    scenario: str
    variant: str
    path: str
    status: Status
    reason: str | None = None
    unchecked: list[Unchecked] = []
    findings: list[Finding]
    learning: list[Learning] = []
    ignored: list[Finding] = []
    expectations: list[ExpectationResult] = []
    comparisons: list[Comparison] = []
    oracle: list[OracleResult] = []
    agreement: Agreement | None = None
    variant_distances: list[VariantDistance] = []
    timeline: list[VersionResult] = []
    version_changes: list[str] = []
    not_tested: list[str] = []
    coverage: list[str] = []
    measured: list[str] = []  # What was found to be well.
    scope: str = ""  # The main points of `coverage` and `measured`, in one line.
    outcomes: dict[str, int] = {}  # Of its rows in `runs.csv`.
    ledger: list[Entry] = []

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fault"]

    @model_validator(mode="after")
    def _gaps_of_the_first_release(self) -> Self:
        """It had only the `reason`, with its parts joined."""
        if "unchecked" not in self.model_fields_set and self.reason:
            parts = self.reason.split("; ")
            self.unchecked = [Unchecked(what=GPU if part.startswith(NO_GPU) else RUNS, reason=part) for part in parts]
        return self

    @property
    def own_reason(self) -> str:
        """Without the missing GPU, which is said once for all scripts, unless it left nothing to check."""
        own = "; ".join(dict.fromkeys(gap.reason for gap in self.unchecked if gap.what != GPU))
        return own or ((self.reason or "no run was usable") if self.status == "not_checked" else "")

    @property
    def name(self) -> str:
        bare = self.scenario.rpartition("/")[2] in (self.variant, self.path.rpartition("/")[2])
        return self.scenario if bare else f"{self.scenario}/{self.variant}"


class Findings(ResultModel):
    format: int = FORMAT
    symptoms: list[str] = _FIRST_SYMPTOMS  # Those that the release which wrote it could see.
    scripts: list[ScriptResult]

    @property
    def exit_code(self) -> int:
        if any(script.faults for script in self.scripts):
            return 1
        return 0 if all(script.status == "checked" for script in self.scripts) else 3
