"""Parts of a model that are declared and take no effect in its training: penalties, dropout and normalisation."""

import functools
from collections.abc import Iterator

from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import StepSample, Trajectory, names_of
from gradsleuth.records.evidence import Evidence


def _last_step_training(trajectory: Trajectory, numbers: list[int]) -> StepSample | None:
    own = trajectory.trained.intersection(trajectory.named(numbers))
    return next((step for step in reversed(trajectory.steps) if own.intersection(step.norms)), None)


def unused_penalties(trajectory: Trajectory) -> Iterator[Suspicion]:
    trained, training = trajectory.trained, functools.partial(_last_step_training, trajectory)
    missed = [
        (p, step) for p in trajectory.inventory.penalties for step in [training(p.weights)] if step and not p.reached
    ]
    missed = [(penalty, step) for penalty, step in missed if penalty.value != 0]
    if missed:
        (penalty, step), total = missed[0], sum(penalty.value or 0.0 for penalty, _ in missed)
        weights = [weight for penalty, _ in missed for weight in trajectory.named(penalty.weights) if weight in trained]
        detail = f"No backward pass went through it, while {names_of(weights)} trained."
        detail += f" It would add {total:.3g} to a loss of {step.loss:.3g}." if total else ""
        evidence = Evidence("loss_mismatch", "unused_penalty", detail, step.id, site=step.seen.site)
        evidence.sources = [weight.name for weight in weights]
        evidence.related = [penalty.site for penalty, _ in missed if penalty.site]
        where = f" of line {penalty.site.line}" if penalty.site else ""
        yield Suspicion(evidence, f"{penalty.name}{where} never reaches the loss", waits=True)


def layers_in_inference_mode(trajectory: Trajectory) -> Iterator[Suspicion]:
    for layer in trajectory.inventory.modal_layers:
        step = None if layer.trained else _last_step_training(trajectory, layer.block)
        if step:
            block = names_of(trajectory.named(layer.block))
            detail = f"It never ran with `training=True` under a tape, while {block} trained."
            evidence = Evidence("inference_mode", "no_training_flag", detail, step.id, site=layer.site)
            yield Suspicion(evidence, f"{layer.name} runs in inference mode while its block is trained")


def updated_teachers(trajectory: Trajectory) -> Iterator[Suspicion]:
    for teacher in trajectory.inventory.teachers:
        step = _last_step_training(trajectory, teacher.students_weights)
        moved = [w for w in trajectory.named(teacher.weights) if step and w.moved and step.norms.get(w)]
        if step and moved:
            detail = (
                f"`training=False` only sets the mode of dropout and batch normalisation. {names_of(moved)} get a "
                "gradient beside the other model's, and are updated with it."
            )
            evidence = Evidence("inference_mode", "updated_teacher", detail, step.id, site=teacher.site)
            evidence.sources = [weight.name for weight in moved]
            yield Suspicion(evidence, f"{teacher.name} is called with `training=False`, but is still trained")
