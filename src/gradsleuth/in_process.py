"""A subject whose runs and experiments are calls of a function in this process, not forks of a script."""

from collections.abc import Callable
from pathlib import Path

from gradsleuth.backends.tensorflow import watch
from gradsleuth.backends.tensorflow.capture import gaps
from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.experiments.examiner import Examiner
from gradsleuth.backends.tensorflow.hooks.patching import Hooks
from gradsleuth.config.axes import AXES
from gradsleuth.config.schema import Config
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Ending, Gap, Observation, PlannedRun, Run, Script
from gradsleuth.records.experiments import Answer, Examine, Lost, Order, results_in
from gradsleuth.records.journal import Journal
from gradsleuth.results.rows import Row


def subject_of(program: Callable[[], object]) -> Subject:
    """Calls the program once, op by op. An error that it raises before any gradient is the caller's to see."""
    limits, here = Config().limits, Path.cwd()

    def run(examine: Examine | None) -> tuple[Journal, Exception | None]:
        journal, sites = Journal(), Sites(here, here, here)
        with Hooks() as hooks:
            gaps.report_to(journal, hooks)
            if examine:
                Examiner(hooks, journal, sites, limits, examine)
            else:
                watch.record(hooks, journal, sites, limits, "eager", on_gpu=False)
            try:
                program()
            except Exception as error:
                return journal, error
        return journal, None

    def ask(order: Order) -> Answer | Lost:
        examine = order.launch.experiment
        # A function that was traced here would keep our ops in its graph for good.
        if not isinstance(examine, Examine) or examine.compiled:
            return Lost("this experiment needs a process of its own")
        if order.key not in answers:
            journal, error = run(examine)
            answers[order.key] = Answer(
                order.key, Ending("error", repr(error)) if error else Ending("ok"), results_in(journal)
            )
        return answers[order.key]

    answers: dict[str, Answer] = {}
    journal, error = run(None)
    if error and not journal.all(Observation):
        raise error
    setting = {name: axis.untouched for name, axis in AXES.items()}
    record = Run("", "error" if error else "ok", repr(error), journal.all(Observation), gaps=journal.all(Gap))
    row = Row(PlannedRun("", "", "", setting, 0, False), record)
    return Subject(Script("", str(here / "test"), "", [], "", [], {}), [row], limits, lambda key: None, ask)
