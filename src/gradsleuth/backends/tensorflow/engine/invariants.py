"""What must not change a step's gradient: its padding, its examples without weight, and the rest of its batch."""

from __future__ import annotations

import traceback

import numpy as np

from ....records import own_failure
from ....records.evidence import Invariant
from ..step.model import Step
from ..step.span import Unreplayable
from . import examples, padding, sample_weights
from .input_roles import InputRoles


def check(step: Step) -> dict[str, Invariant]:
    """By symptom. The oracle shares this step, so a failure here must not take its result away."""
    try:
        roles = InputRoles(step)
        return {"mask_ignored": _masks(roles), "mixed_examples": examples.check(roles)}
    except Exception as error:
        traceback.print_exc()
        return dict.fromkeys(("mask_ignored", "mixed_examples"), Invariant(reason=own_failure(error), failed=True))


def _masks(roles: InputRoles) -> Invariant:
    try:
        results = [*padding.check(roles, np.random.RandomState(0)), *sample_weights.check(roles)]
    except Unreplayable as error:
        return Invariant(reason=f"the step could not be replayed with other padding: {error}", failed=True)
    evidence = [one for result in results for one in result.evidence]
    if any(result.measured for result in results):
        return Invariant(measured=True, evidence=evidence)
    return Invariant(reason="no mask or sample weight hides a part of the batch")
