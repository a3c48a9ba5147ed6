"""Finds the stage that keeps a model from learning: its data, its loss, the model itself, or else its update."""

from __future__ import annotations

from .... import thresholds
from ....records.evidence import Evidence, FailingStage
from ....records.experiments import FindFailingStage
from ..step.lineage import Lineage
from . import data_stage, loss_stage, model_stage, substitutions
from .examples import CapturedSteps, Examples, is_constant, tables_among, weights_of
from .program import Program
from .trials import Trials


def search(captured: CapturedSteps, lineage: Lineage, asked: FindFailingStage) -> FailingStage:
    """If the model learns with nothing replaced, only the update is left, which the diagnosis tries in the script."""
    span = captured.usual_step()
    program = Program(span)
    history = captured.history_of(program)
    program = Program(span, tables_among(history, program.data))
    if not program.has_labels or not program.trains_its_last_layer:
        return FailingStage("its loss does not compare predictions with labels")
    trials = Trials(program, Examples(program, history), captured.first_weights)
    levels = trials.as_written.levels
    is_reversed = levels.agreement is not None and levels.agreement < -thresholds.AGREES
    if is_reversed and not asked.falls:
        return FailingStage("it maximises its target")
    judge = trials.retraining(substitutions.negated(program)) if is_reversed else trials.as_written
    if judge.skill_at(trials.start) >= thresholds.LEARNS:  # As in fine-tuning, sampling and unlearning.
        return FailingStage("the model had learned before this loop began")
    result = FailingStage("", levels.constant, levels.constant if levels.rewards_a_constant else levels.perfect)
    result.skill, result.curves = trials.as_written.skill_at(weights_of(program)), trials.curves
    result.evidence = loss_stage.wrong_sign(trials) if is_reversed else _in_turn(trials, lineage, result, asked)
    if result.evidence and (trials.examples.has_schedule or len(program.label_leaves) > 1):
        result.evidence.meant = True  # A term may be annealed, and rewards are no labels.
    return result


def _in_turn(trials: Trials, lineage: Lineage, result: FailingStage, asked: FindFailingStage) -> Evidence | None:
    if is_constant(trials.labels):
        return loss_stage.wiped_labels(trials) or data_stage.lost_signal(trials, lineage)
    attainable = trials.score(*trials.first_layers_inputs)
    if attainable and result.skill >= min(thresholds.LEARNS, attainable / thresholds.CURE_FACTOR):
        return None
    found = None if attainable else data_stage.lost_signal(trials, lineage)
    if found or asked.data_alone:
        return found
    if not attainable and trials.program.work > thresholds.LARGE_STEP:
        return data_stage.no_signal(trials)  # Its own flat loss is evidence enough for a note.
    unchanged = trials.train_unchanged()
    if not attainable and not unchanged.learns:
        return data_stage.no_signal(trials)
    # A weak signal may take more examples than were captured.
    if attainable >= 2 * thresholds.LEARNS and unchanged.skill * thresholds.CURE_FACTOR < thresholds.HAS_LEARNED:
        found = data_stage.bad_scale(trials, lineage) or loss_stage.search(trials) or model_stage.search(trials)
        found.meant |= not trials.examples.can_hold_out
    if unchanged.learns and (found is None or found.meant):
        result.rate, result.distance = unchanged.rate, unchanged.distance
        return data_stage.sorted_batches(trials)
    return found
