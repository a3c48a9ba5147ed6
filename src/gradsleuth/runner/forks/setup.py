"""Applies a run's setting and starts to observe, as soon as TensorFlow has been imported."""

from __future__ import annotations

from ...backends.tensorflow import watch
from ...backends.tensorflow.capture.sites import Sites
from ...backends.tensorflow.capture.trajectory_recorder import Observed
from ...backends.tensorflow.compat import graphs, switches
from ...backends.tensorflow.hooks import functions, keras_hooks, strategies
from ...backends.tensorflow.hooks.events import RunEnding
from ...backends.tensorflow.hooks.patching import Hooks
from ...records import XLA_ON_A_GPU, Ending, LeftOut, Measured, Setting
from ...records.experiments import Examine, Launch
from ...records.journal import Journal
from .. import gpu_inventory, gpus, machine


def start(launch: Launch, hooks: Hooks, journal: Journal, sites: Sites) -> None:
    on_gpu = launch.setting["device"] != "cpu"
    refusal = _apply_switches(launch.setting)
    if refusal:
        journal.end(Ending("skipped", refusal, provenance=switches.versions()))
    measured = False

    def measure(event: Observed | RunEnding) -> None:
        """At the first gradient, in case the run crashes later, and again at the end."""
        nonlocal measured
        if isinstance(event, Observed) and (measured or (on_gpu and event.observation.built_only)):
            return
        measured = True
        usable = switches.gpus() if on_gpu else []
        if on_gpu and not usable:
            _end_without_gpu(event, journal)
            return
        effective = {"determinism": switches.determinism(), "threads": switches.threads(machine.usable_cores())}
        effective.update({"tf32": switches.tf32(usable[0])} if on_gpu else {"onednn": switches.onednn()})
        card = {"gpu_model": usable[0].model} if on_gpu and usable[0].model else {}
        card.update(gpu_inventory.loaded_libraries() if on_gpu else {})
        journal.add(Measured(effective, {**switches.versions(), **card, "flags": machine.flags_in_effect()}))

    hooks.listen(Observed, measure)
    hooks.listen(RunEnding, measure)
    keras_hooks.differentiate_idle_steps(hooks)
    keras_hooks.on_automatic_xla(hooks, lambda: journal.notice(XLA_ON_A_GPU))
    if not on_gpu:
        stand_in = "GPUs for the `MirroredStrategy`, whose replicas ran on {} logical CPUs"
        strategies.stand_in_for_gpus(hooks, lambda count: journal.add(LeftOut(stand_in.format(count))))
    if isinstance(launch.experiment, Examine):
        from ...backends.tensorflow.experiments.examiner import Examiner

        functions.keep_a_spare_thread(hooks, machine.usable_cores())
        Examiner(hooks, journal, sites, launch, launch.experiment)
    else:
        watch.record(hooks, journal, sites, launch)


def _end_without_gpu(event: Observed | RunEnding, journal: Journal) -> None:
    ending = event.ending if isinstance(event, RunEnding) else Ending("skipped")
    ending.outcome, ending.gpu_unusable, ending.provenance = "skipped", True, switches.versions()
    ending.reason = gpus.why_unusable(switches.built_with_cuda(), listed=bool(switches.gpus(hidden_too=True)))
    if isinstance(event, Observed):
        journal.end(ending)


def _apply_switches(setting: Setting) -> str | None:
    """Gives the reason if this version lacks one."""
    version = ".".join(map(str, switches.VERSION))
    if setting["determinism"] == "on" and not switches.enable_determinism():
        return f"TensorFlow {version} has no determinism switch"
    if setting["tf32"] != "default" and not switches.set_tf32(setting["tf32"] == "on"):
        return f"TensorFlow {version} has no TF32 switch"
    return f"TensorFlow {version} has no jit_compile" if setting["mode"] == "xla" and not graphs.HAS_XLA else None
