"""One run: the script as `__main__`, in a process and a scratch folder of its own."""

from __future__ import annotations

import errno
import gc
import os
import runpy
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from ...backends.stopwatch import Stopwatch
from ...backends.tensorflow.capture import gaps
from ...backends.tensorflow.capture.sites import Sites
from ...backends.tensorflow.hooks import conditions, hash_order, loops, seeding, yields
from ...backends.tensorflow.hooks.events import RunEnding, SeedSet
from ...backends.tensorflow.hooks.patching import Hooks, Wrapper
from ...records import (
    HASH_ORDER,
    SETS_A_SEED,
    Ending,
    ImportsWith,
    LeftOut,
    Setting,
    from_tagged,
    secrets,
    summary_of,
    to_tagged,
)
from ...records.experiments import FindNonFinite, Launch, Reproduce
from .. import imports
from ..keras_backend import KerasBackend
from ..reads import reading
from ..reads.read_log import ReadLog
from ..sandbox import abilities
from ..sandbox.confinement import Sandbox
from ..supervisor import Supervisor
from . import journal, main_module, spawned
from .journal import DISK_TROUBLE, JournalFile

_LAUNCHER = str(Path(__file__).resolve().parents[1] / "launch.py")
_PACKAGE = str(Path(__file__).resolve().parents[2])
_LAUNCH_FILE = "launch.json"


def main(folder: str) -> None:
    """The entry of a cold run."""
    try:
        Child(from_tagged(Path(folder, _LAUNCH_FILE).read_bytes()), Path(folder)).run(None)
    except BaseException as error:
        journal.give_up(Path(folder), error)


def become(launch: Launch, folder: Path, preloaded: imports.Preloaded | None, base: dict[str, str]) -> None:
    """Turn a fresh fork of the worker into the run. `base` is the environment before any import."""
    variables = {**_variables_for(launch.setting), **launch.variables}
    if isinstance(launch.experiment, Reproduce):
        is_plain = preloaded is not None and preloaded.forkable and preloaded.is_plain
        Child(launch, folder).reproduce(launch.experiment.code, {**base, **variables}, forked=is_plain)
    if launch.cold or preloaded is None or not preloaded.forkable or main_module.hidden_modules(launch.script):
        (folder / _LAUNCH_FILE).write_text(to_tagged(launch))
        os.execve(sys.executable, [sys.executable, _LAUNCHER, "cold", str(folder)], {**base, **variables})
    os.environ.update(variables)
    Child(launch, folder).run(preloaded)


def _variables_for(setting: Setting) -> dict[str, str]:
    """The part of a setting that goes through the environment, where the script's own calls win."""
    variables = {}
    if setting["threads"] != "default":
        variables["TF_NUM_INTRAOP_THREADS"] = setting["threads"]
    if setting["determinism"] == "cudnn":
        variables["TF_CUDNN_DETERMINISTIC"] = "1"
    return variables


def scout(launch: Launch, folder: Path) -> None:
    """Run the script up to its import of TensorFlow, to learn the variables that it sets first."""
    child = Child(launch, folder)
    imports.before_tensorflow(child.end_at_the_import)
    child.execute()


class Child:
    """Making one puts this process under a supervisor and into its sandbox. `execute` then runs the script.

    All that the run has to say goes into its journal, and the last entry is how it ended.
    """

    def __init__(self, launch: Launch, folder: Path) -> None:
        launch.script = secrets.revealed(launch.script)
        self.launch, script = launch, launch.script
        self._scratch = folder
        refusal = abilities.why_not_to_start(script.confine, script.network)
        if refusal:  # "missing", so that another node may do the run.
            JournalFile(folder, lambda _: None).end(Ending("missing", refusal))
        self.sandbox = Sandbox(script, folder, launch.workarounds)
        observers = self.sandbox.observers()
        # Experiments are stored under the keys of the runs, so only runs need to log what they read.
        self.reads = ReadLog(script, folder) if launch.setting and not launch.experiment else None
        # A control repeats a fork whose reads are logged. Hearing its import of TensorFlow would cost a second.
        self._kernel_logs_reads = abilities.here().listener and not launch.is_control
        if self.reads and self._kernel_logs_reads:
            observers.insert(0, self.reads)
        self._supervisor = Supervisor(observers)
        self.hooks = Hooks()
        self.journal = JournalFile(folder, self._before_end)
        self.sandbox.enter()
        self.sites = Sites(self.sandbox.mirror.root, self.sandbox.folder, Path(script.path).parent)
        self._thread_error: BaseException | None = None
        self._has_gradients = False
        self._hash_order = hash_order.HashOrder(self.hooks) if launch.setting and not launch.experiment else None
        gaps.report_to(self.journal, self.hooks)
        self._keras = KerasBackend(self.hooks, self.journal, script)

    def run(self, preloaded: imports.Preloaded | None) -> NoReturn:
        if preloaded:
            seeding.forget_inherited_state()
        else:
            imports.before_tensorflow(gc.disable)  # Looking for garbage would take a tenth of the import's time.
            self.hooks.when_imported("tensorflow", lambda _: _resume_collecting())
        seeding.apply(self.hooks, self.launch.setting["seed"], self.launch.pin_entropy)
        self.hooks.listen(SeedSet, lambda _: self.journal.notice(SETS_A_SEED))
        _keep_assigned_gpus(self.hooks, self.launch.setting["device"])
        self.hooks.when_imported("tensorflow", lambda _: self._observe())
        if preloaded:  # Last, or the imports of our own hooks would pass for the script's.
            imports.before_tensorflow(lambda: self._as_if_importing(preloaded))
        imports.before_tensorflow(self._keras.replace)
        self.execute()

    def reproduce(self, code: str, variables: dict[str, str], forked: bool) -> NoReturn:
        """Run the code with none of our hooks: in this fork, or else in a new Python."""
        self._supervisor.start()
        os.chdir(self._scratch)
        Path("reproducer.py").write_text(code)
        variables = {**variables, "TMPDIR": str(self._scratch)}
        if not forked:
            os.execve(sys.executable, [sys.executable, "reproducer.py"], variables)
        os.environ.update(variables)
        tempfile.tempdir = None
        seeding.forget_inherited_state()
        status = 0
        try:
            runpy.run_path("reproducer.py", run_name="__main__")
        except Exception:
            sys.stdout.flush()
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    def end_at_the_import(self) -> NoReturn:
        self.journal.add(ImportsWith(imports.import_time_variables()))
        self.journal.end(Ending("skipped"))

    def _as_if_importing(self, preloaded: imports.Preloaded) -> None:
        if not preloaded.matches_now():
            self.end_at_the_import()
        preloaded.repeat_draws()

    def _observe(self) -> None:
        from ...backends.tensorflow.capture.trajectory_recorder import Observed
        from . import setup

        def observed(_: Observed) -> None:
            self._has_gradients = True
            if self._hash_order and self._hash_order.may_matter():
                self.journal.notice(HASH_ORDER)

        self.hooks.listen(Observed, observed)
        setup.start(self.launch, self.hooks, self.journal, self.sites)
        if self.launch.limits.share:
            threading.Thread(target=self._stop_after_its_share, daemon=True).start()

    def _stop_after_its_share(self) -> NoReturn:
        """XLA may take minutes to compile a step that runs in a second."""
        share, stopwatch = self.launch.limits.share, Stopwatch()
        while not stopwatch.is_past(share):
            time.sleep(0.25)
        why = f"it took more than its share of the default check, {share:.0f} s. `--thorough` waits for it"
        if not self._has_gradients:
            self.journal.end(Ending("skipped", why))
        self.journal.add(LeftOut(f"the rest of the run with mode={self.launch.setting['mode']}, because {why}"))
        self.journal.end(Ending("ok", stopped=True))

    def execute(self) -> NoReturn:
        script, folder = self.launch.script, self.sandbox.folder
        self._move_in()
        module = main_module.begin(script, folder)
        loops.sources.update({os.path.normpath(folder / name): text for name, text in script.files.items()})
        loops.install(self.hooks, self.sites.is_users)
        if self.launch.limits.watches and not self.launch.experiment:
            conditions.install(self.hooks)
        if isinstance(getattr(self.launch.experiment, "search", None), FindNonFinite):
            yields.install(self.hooks)
        spawned.report_to(self.journal.path, folder)
        try:
            main_module.execute(script, folder, module)
        except SystemExit as stop:
            if stop.code not in (None, 0):
                print(stop.code, file=sys.stderr)
                code = int(stop.code) if isinstance(stop.code, int) else stop.code
                self.journal.end(Ending("error", f"the script exited with {code!r}"))
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            shown = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
            lines = traceback.format_list(shown) + traceback.format_exception_only(type(error), error)
            print("Traceback (most recent call last):\n" + "".join(lines), file=sys.__stderr__, flush=True)
            self._fail(error)
        main_module.finish()
        if self._thread_error:
            self._fail(self._thread_error)
        self.journal.end(Ending("ok"))

    def _move_in(self) -> None:
        self.sandbox.move_in(self.hooks)
        if self.reads:
            reading.log_earlier_reads(self.reads)
        self._supervisor.start()
        if self.reads:
            if not self._kernel_logs_reads:
                reading.log_pythons_opens(self.hooks, self.reads)
                if not self.launch.is_control:
                    self.reads.cannot_see_all()
            reading.log_variables(self.hooks, self.reads)
            reading.follow_imports(self.reads)

        def thread_failed(original: Wrapper, failure: Any) -> None:
            if not isinstance(failure.exc_value, SystemExit):
                self._thread_error = self._thread_error or failure.exc_value
            original(failure)

        if hasattr(threading, "excepthook"):  # From Python 3.8.
            self.hooks.wrap(threading, "excepthook")(thread_failed)

    def _fail(self, error: BaseException) -> NoReturn:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            os._exit(DISK_TROUBLE)
        outcome, reason = _explain(error)
        self.sandbox.note_failure(error)
        reason = reason.replace(f"{self.sandbox.folder}{os.sep}", "").replace(str(self.sandbox.mirror.root), "")
        self.journal.end(Ending(outcome, reason))

    def _before_end(self, ending: Ending) -> None:
        lacking = abilities.left_out(self.launch.script.confine, self.launch.script.network)
        if ending.outcome == "error":
            ending.reason = self.sandbox.refusals.explain(ending.reason)
        else:
            lacking += self.sandbox.refusals.left_out()
        self.hooks.publish(RunEnding(ending))
        self._keras.explain(ending, self._has_gradients)
        for what in lacking:
            self.journal.add(LeftOut(what))


def _resume_collecting() -> None:
    gc.freeze()
    gc.enable()


def _explain(error: BaseException) -> tuple[str, str]:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    refusal = next((line for line in lines if "determinis" in line.lower() and not line.startswith("File")), None)
    name = type(error).__name__
    if refusal and name in ("RuntimeError", "UnimplementedError", "ValueError", "FailedPreconditionError"):
        return "refused", f"{name}: {refusal[:400]}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        if package not in sys.modules:
            advice = "Install it there, or point --python at an environment that has it."
            return "error", f"{name}: the package '{package}' is not installed in the Python under test. {advice}"
    if isinstance(error, EOFError):
        return "error", f"{name}: the script waits for input, and a run has none."
    return "error", summary_of(error)


def _keep_assigned_gpus(hooks: Hooks, device: str) -> None:
    """A script may hide its GPU, but may not take one that the job was not given."""

    @hooks.wrap(type(os.environ), "__setitem__")
    def _(original: Wrapper, environment: Any, name: Any, value: Any) -> None:
        if name != "CUDA_VISIBLE_DEVICES" or (device != "cpu" and value in ("", "-1")):
            original(environment, name, value)
