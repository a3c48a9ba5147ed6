"""Optimizers that are replaced again and again, while their weights train on."""

from __future__ import annotations

from typing import Iterator

from .. import thresholds
from ..records.evidence import Evidence
from ..records.history import History, Optimizer, same
from ..records.training import Remedy, Suspicion


def find(history: History) -> Iterator[Suspicion]:
    chains: dict[object, list[Optimizer]] = {}
    for optimizer in history.optimizers:
        if optimizer.stateful and optimizer.updates:
            chains.setdefault((optimizer.site, frozenset(optimizer.updated)), []).append(optimizer)
    for chain in chains.values():
        first, handovers = chain[0], sum(map(_takes_over, chain, chain[1:]))
        taken = next((taken for taken in history.taken if first.updated.intersection(taken.norms)), None)
        # A search or a cross-validation hands over nothing, or only now and then.
        if not taken or handovers < max(2, len(chain) - 2):
            continue
        longest = max(optimizer.updates for optimizer in chain)
        detail = (
            f"This line made {len(chain)} of them for the same weights. Each lost what the last had learnt, after "
            f"{'one update' if longest == 1 else f'at most {longest} updates'}."
        )
        cause = "every_step" if longest == 1 else "in_a_loop"
        weights = sorted(first.updated, key=lambda weight: weight.number)
        evidence = Evidence("optimizer_reset", cause, detail, taken.id, site=first.site)
        evidence.sources, evidence.related = [weight.name for weight in weights], list(filter(None, [taken.site]))
        evidence.deliberate = handovers < thresholds.AGAIN_AND_AGAIN  # A few stages, each with its own rate.
        remedy = Remedy("keep_optimizer", weights=[weight.number for weight in weights])
        yield Suspicion(evidence, f"{first.name} is made anew while the same weights train on", [remedy])


def _takes_over(old: Optimizer, new: Optimizer) -> bool:
    """The new one starts just where the old one left off."""
    return old.left_at is not None and new.started_from is not None and same(old.left_at, new.started_from)
