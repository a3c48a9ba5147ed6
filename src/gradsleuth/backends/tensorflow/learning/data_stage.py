"""Searches the data: the input pipeline, and all that the step does before the first trained layer."""

from __future__ import annotations

import numpy as np

from .... import thresholds
from ....records.arrays import Array
from ....records.evidence import Evidence
from ..step.lineage import Lineage
from ..step.model import Value
from . import labels, substitutions
from .examples import Examples
from .retraining import Substitution
from .substitutions import is_badly_scaled, spread_of
from .trials import Trials
from .upstream import Upstream

_HOW_LOST = {
    "reordered": "This puts the {0} in another order than their {1}.",
    "wiped": "From here on, the {0} are the same for every example.",
    "changed": "From here on, the {0} no longer tell anything about the {1}.",
}


def lost_signal(trials: Trials, lineage: Lineage) -> Evidence | None:
    """For labels that cannot be predicted from what reaches the first trained layer."""
    if trials.score(*trials.program.inputs):
        early = (segment for segment in trials.segments if segment.exit not in trials.program.learned)
        return trials.bypass(list(filter(trials.loses_the_signal, early)), "data")
    loss = _upstream(trials, lineage).find_loss()
    # An augmentation or noisy labels may defeat the reference learner, and not the model.
    if loss is None or (loss.how == "changed" and trials.train_unchanged().learns):
        return None
    detail = _HOW_LOST[loss.how].format(*(("inputs", "labels") if loss.of_inputs else ("labels", "inputs")))
    detail += " A simple baseline model can predict the labels from the data before this line, but not after it."
    earlier = _as_examples(trials, loss.inputs, loss.labels)
    is_cured = earlier and trials.cures(Substitution(f"data from before line {loss.site.line}", examples=earlier))
    return trials.evidence("data", loss.how, detail, loss.site, meant=loss.may_be_a_control or not is_cured)


def no_signal(trials: Trials) -> Evidence:
    detail = (
        f"A simple baseline model cannot predict the labels from the {len(trials.examples.distinct)} distinct inputs "
        "that were seen, and no line of the pipeline was found to cause that. Random labels look like this."
    )
    return trials.evidence("data", "no_signal", detail, trials.program.step.site, meant=True)


def bad_scale(trials: Trials, lineage: Lineage) -> Evidence | None:
    entering = {value: trials.values[value] for value in trials.first_layers_inputs if value.is_float}
    bad = {value: rows for value, rows in entering.items() if is_badly_scaled(rows)}
    if not bad or not trials.cures(substitutions.standardised(bad)):
        return None
    rows = next(iter(bad.values()))
    detail = (
        f"The first trained layer gets values from {rows.min():.3g} to {rows.max():.3g}, which differ between "
        f"examples by about {spread_of(rows):.2g}."
    )
    for segment in trials.segments:
        before, after = trials.values[segment.entry], trials.values[segment.exit]
        if segment.exit not in trials.program.learned and not is_badly_scaled(before) and is_badly_scaled(after):
            detail += f" Before this line they differ by {spread_of(before):.2g}."
            return trials.evidence("data", "scale", detail, segment.working_op)
    site = _upstream(trials, lineage).find_rescaling() or trials.program.step.site
    return trials.evidence("data", "scale", detail, site)


def sorted_batches(trials: Trials) -> Evidence | None:
    """For a model that learns from the same examples in a random order. Continual learning means them to be sorted."""
    program = trials.program
    if len(program.label_leaves) != 1:
        return None
    rows = trials.examples.rows[program.label_leaves[0]].astype(np.float64)
    within = np.var(rows.reshape(-1, program.batch_size, rows[0].size), axis=1).mean()
    if within >= thresholds.SIGNAL_KEPT * np.var(rows, axis=0).mean():
        return None
    detail = "The labels of each batch are nearly all alike. The model learns from the same examples in a random order."
    return trials.evidence("data", "sorted", detail, program.step.site, meant=True)


def _main_input(trials: Trials) -> Value:
    return max(trials.program.inputs, key=lambda leaf: trials.examples.rows[leaf].size)


def _upstream(trials: Trials, lineage: Lineage) -> Upstream:
    program, rows = trials.program, trials.examples.rows
    classes = (program.predictions[0].shape or (1,))[-1]
    own_labels = rows[(program.label_leaves or program.inputs)[0]]
    return Upstream(lineage, rows[_main_input(trials)], own_labels, classes, program.batch_size)


def _as_examples(trials: Trials, inputs: Array, own_labels: Array) -> Examples | None:
    """Earlier data in the form that the step takes, if they have one."""
    program, rows = trials.program, trials.examples.rows
    if len(program.data) != 2 or len(program.label_leaves) != 1:
        return None
    main, label = _main_input(trials), program.label_leaves[0]
    targets = labels.like_predictions(own_labels, (len(own_labels), *(rows[label].shape[1:] or (1,))))
    if targets is None or inputs[0].size != rows[main][0].size:
        return None
    if main.is_float and is_badly_scaled(inputs):
        inputs = (inputs - inputs.mean()) / inputs.std()
    given = {main: inputs, label: targets}
    return trials.examples.replaced_by(
        {leaf: array.reshape(-1, *rows[leaf].shape[1:]).astype(rows[leaf].dtype) for leaf, array in given.items()}
    )
