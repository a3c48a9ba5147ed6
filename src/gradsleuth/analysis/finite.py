"""The first value of a training that is NaN or Inf: in a loss, a gradient, a weight or an optimizer's state."""

from collections.abc import Iterable
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import Trajectory, names_of
from gradsleuth.records import Observation, Site


def first_bad_step(steps: Iterable[Observation]) -> Observation | None:
    """Not counting the overflows that dynamic loss scaling makes on purpose."""
    streak = 0
    for seen in steps:
        streak = 0 if seen.is_finite else streak + 1
        loss_is_nan = seen.target != seen.target
        finding_a_scale = seen.loss_scaled and streak <= thresholds.STEPS_TO_FIND_A_SCALE and not loss_is_nan
        if streak and not finding_a_scale:
            return seen
    return None


@dataclass
class BadUpdate:
    step: Observation  # The last that was observed before it.
    site: Site | None
    names: list[str]
    what: str
    late: bool  # It came after the observed steps.


def first_bad_update(trajectory: Trajectory) -> BadUpdate | None:
    for update in trajectory.updates:
        record = update.record
        step = trajectory.step_before(update) if record.non_finite or record.bad_state else None
        if step and record.non_finite:
            weights = trajectory.named(record.non_finite)
            return BadUpdate(
                step.seen, record.site, [weight.name for weight in weights], names_of(weights), record.late
            )
        if step:
            return BadUpdate(step.seen, record.site, [], f"the optimizer's {record.bad_state}", record.late)
    return None
