"""A subject whose runs and experiments are calls of a function in this process, not forks of a script."""

from collections.abc import Callable
from pathlib import Path

from gradsleuth.backends.tensorflow import watch
from gradsleuth.backends.tensorflow.capture import gaps
from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.experiments.examiner import Examiner
from gradsleuth.backends.tensorflow.hooks.events import RunEnding
from gradsleuth.backends.tensorflow.hooks.patching import Hooks
from gradsleuth.config.axes import AXES
from gradsleuth.config.schema import Config
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Ending, Gap, PlannedRun, Run, Script, arrays
from gradsleuth.records.experiments import Answer, Examine, Launch, Order, Reproduce
from gradsleuth.records.journal import Journal
from gradsleuth.results.rows import Row


def subject_of(program: Callable[[], object]) -> Subject:
    """Calls the program once, op by op. An error that it raises before any gradient is the caller's to see."""
    limits, here = Config().limits, Path.cwd()
    script = Script("", str(here / "test"), "", [], "", [], {})
    setting = {name: axis.untouched for name, axis in AXES.items()}
    answers: dict[str, Answer] = {}
    blobs: dict[str, bytes] = {}

    def run(key: str, launch: Launch) -> tuple[Answer, Journal, Exception | None]:
        journal, sites, failure = Journal(), Sites(here, here, here), None
        launch.setting = launch.setting | {"mode": "eager"}
        with Hooks() as hooks:
            gaps.report_to(journal, hooks)
            if isinstance(launch.experiment, Examine):
                Examiner(hooks, journal, sites, launch, launch.experiment)
            else:
                watch.record(hooks, journal, sites, launch)
            try:
                program()
            except Exception as error:
                failure = error
            ending = Ending("error", repr(failure)) if failure else Ending("ok")
            hooks.publish(RunEnding(ending))
        blobs.update(journal.blobs)
        return Answer.of(key, ending, journal), journal, failure

    def ask(order: Order) -> Answer:
        experiment = order.launch.experiment
        # A function that was traced here would keep our ops in its graph for good.
        if isinstance(experiment, Reproduce) or (isinstance(experiment, Examine) and experiment.compiled):
            return Answer(order.key, Ending("skipped", "this experiment needs a process of its own"))
        if order.key not in answers:
            answers[order.key] = run(order.key, order.launch)[0]
        return answers[order.key]

    first, journal, error = run("", Launch(script, setting, limits))
    if error and not first.observations:
        raise error
    record = Run("", first.ending.outcome, repr(error), first.observations, gaps=journal.all(Gap))
    record.updates, record.inventory = first.updates, first.inventory
    row = Row(PlannedRun("", "", "", setting, 0, False), record)
    return Subject(script, [row], limits, lambda key: arrays.unpack(blobs[key]) if key in blobs else None, ask)
