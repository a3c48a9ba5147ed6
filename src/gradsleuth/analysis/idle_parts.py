"""Parts of a model that are declared and take no effect in its training: penalties, dropout and normalisation."""

from __future__ import annotations

from typing import Iterator

from ..records.evidence import Evidence
from ..records.history import History, Taken, Weight, names_of
from ..records.training import Suspicion


def find(history: History) -> Iterator[Suspicion]:
    trained = history.trained()

    def training(weights: list[Weight]) -> Taken | None:
        own = trained.intersection(weights)
        return next((taken for taken in reversed(history.taken) if own.intersection(taken.norms)), None)

    missed = [(p, taken) for p in history.penalties for taken in [training(p.weights)] if taken and not p.reached]
    missed = [(penalty, taken) for penalty, taken in missed if penalty.value != 0]
    if missed:
        (penalty, taken), total = missed[0], sum(penalty.value or 0.0 for penalty, _ in missed)
        weights = [weight for penalty, _ in missed for weight in penalty.weights if weight in trained]
        detail = f"No backward pass went through it, while {names_of(weights)} trained."
        detail += f" It would add {total:.3g} to a loss of {taken.loss:.3g}." if total else ""
        evidence = Evidence("loss_mismatch", "unused_penalty", detail, taken.id, site=taken.site)
        evidence.sources = [weight.name for weight in weights]
        evidence.related = [penalty.site for penalty, _ in missed if penalty.site]
        where = f" of line {penalty.site.line}" if penalty.site else ""
        yield Suspicion(evidence, f"{penalty.name}{where} never reaches the loss", waits=True)
    for layer in history.modal_layers:
        step = None if layer.trained else training(layer.block)
        if step:
            detail = f"It never ran with `training=True` under a tape, while {names_of(layer.block)} trained."
            evidence = Evidence("inference_mode", "no_training_flag", detail, step.id, site=layer.site)
            yield Suspicion(evidence, f"{layer.name} runs in inference mode while its block is trained")
