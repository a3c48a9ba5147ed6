"""Connects the hooks, and routes each gradient call to the way of observing it that suits how it executes."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from ...records import (
    CALLS_FUNCTIONS,
    CALLS_XLA,
    DRAWS_IN_FUNCTIONS,
    STATEFUL_DRAWS,
    Ending,
    arrays,
    summary_of_devices,
)
from ...records.experiments import Launch, RerunToCompare
from ...records.journal import Journal
from .capture import metrics, numerics_checks
from .capture.backward import BackwardPasses
from .capture.batches import Batches
from .capture.branches import Branches
from .capture.comparison_details import ComparisonDetails
from .capture.compiled import CompiledGradients
from .capture.declarations import Declarations
from .capture.graph_failures import GraphFailures
from .capture.layer_notes import LayerNotes
from .capture.op_recorder import OpRecorder, Tracing
from .capture.phases import Phases
from .capture.pipeline_notes import PipelineNotes
from .capture.request import Request, Requests, fetches_of
from .capture.sites import Sites
from .capture.staging import NotStageable, Stager
from .capture.steps import Steps
from .capture.tapes import Tapes
from .capture.trajectory_recorder import Fetching, Recording, StepSkipped, TrajectoryRecorder
from .capture.updates import UpdateRecorder
from .capture.weight_overrides import WeightOverrides
from .capture.weights import Weights
from .compat import graphs, op_calls, tensors
from .hooks import equal_draws, functions, gradient_calls, keras_hooks, remedies
from .hooks.events import CompiledCall, FunctionCall, FunctionDrew, GradientCall, OpRan, RunEnding
from .hooks.patching import Hooks
from .hooks.training_events import Applying, VariableRead, VariableWritten
from .v1 import session_hooks
from .v1.resets import ResetWatcher
from .v1.session_runs import SessionGradients
from .v1.session_updates import SessionUpdates


def record(hooks: Hooks, journal: Journal, sites: Sites, launch: Launch) -> None:
    """Records the trajectory in the launch's mode.

    All runs fetch the same values, because one more reader of a gradient can change how its graph is optimised.
    """
    limits, mode = launch.limits, launch.setting["mode"]
    tapes, stager = Tapes(hooks, sites), None
    phases = Phases(hooks, journal, sites, tapes, limits, launch.script.is_patched)
    trajectory = TrajectoryRecorder(hooks, journal, limits, phases)
    session_updates = _record_training(hooks, sites, tapes, trajectory, launch)
    if mode in ("graph", "xla", "session"):
        recorder = OpRecorder(hooks, sites, tapes, None, lambda: trajectory.windows.is_near)
        stager = Stager(mode, Steps(hooks, tapes, recorder, BackwardPasses(hooks, recorder, sites)))
    on_gpu = launch.setting["device"] != "cpu"
    _Router(hooks, sites, tapes, trajectory, on_gpu, stager, allows_sessions=mode in ("as_written", "session"))
    session_updates.add_fetches()
    if limits.watches:
        _watch_later_steps(hooks, sites, tapes, trajectory)
    _notice_functions(hooks, journal)
    equal_draws.install(hooks, replace=limits.equal_draws)
    if mode in ("eager", "session"):
        functions.run_functions_eagerly(hooks)
    if mode in ("graph", "xla"):
        _force_jit(hooks, sites, mode == "xla")
        # Not inside a custom gradient, where a library may rely on having a graph, as samplers do.
        functions.inline_library_functions(
            hooks, sites.is_users, lambda: bool(tapes.recording) and not recorder.thread.regions
        )


def _notice_functions(hooks: Hooks, journal: Journal) -> None:
    """These say which other modes would change anything, and which need equal draws."""

    def called(event: FunctionCall | CompiledCall) -> Iterator[None]:
        journal.notice(CALLS_FUNCTIONS)
        if event.xla:
            journal.notice(CALLS_XLA)
        yield

    hooks.around(FunctionCall, called)
    hooks.around(CompiledCall, called)
    hooks.listen(FunctionDrew, lambda _: journal.notice(DRAWS_IN_FUNCTIONS))
    hooks.listen(FunctionDrew, lambda event: journal.notice(STATEFUL_DRAWS) if event.stateful else None)


def _watch_later_steps(hooks: Hooks, sites: Sites, tapes: Tapes, trajectory: TrajectoryRecorder) -> None:
    """From the first step that is not observed, the run follows only gradients and paths, to be fast."""
    branches = Branches(hooks, trajectory.journal, sites, tapes, trajectory.phases)
    trajectory.takes_a_new_path = branches.takes_a_new_path
    hooks.listen(Fetching, lambda event: event.tensors.extend(branches.switches_of(event.request)))

    def skipped(_: StepSkipped) -> None:
        if trajectory.count and trajectory.follows_updates:
            hooks.mute(Recording, OpRan, Applying, VariableRead, VariableWritten)

    hooks.listen(StepSkipped, skipped)


def _record_training(
    hooks: Hooks, sites: Sites, tapes: Tapes, trajectory: TrajectoryRecorder, launch: Launch
) -> SessionUpdates:
    whole_bytes = launch.experiment.whole_bytes if isinstance(launch.experiment, RerunToCompare) else None
    compared = whole_bytes is not None
    # Rows can be joined, where one program splits a layer of the other.
    weights = Weights(hooks, sites, tapes, arrays.sample_rows if compared else arrays.small_sample)
    updates = UpdateRecorder(hooks, sites, trajectory, weights, sample_all_steps=compared)
    layers = LayerNotes(hooks, sites, weights, updates.inventory)
    hooks.listen(RunEnding, lambda _: trajectory.journal.add(updates.inventory))
    numerics_checks.watch(hooks, trajectory.journal, sites)
    Batches(hooks, trajectory, tapes)
    PipelineNotes(hooks, sites, updates.inventory.pipeline)
    metrics.follow(hooks, sites, updates.inventory.metrics)
    if whole_bytes is not None:
        overrides = WeightOverrides(hooks, weights, launch.overrides, launch.shards)
        ComparisonDetails(hooks, sites, trajectory, updates, weights, overrides, whole_bytes)
    if launch.remedy:
        remedy = launch.remedy

        def is_chosen(variable: Any) -> bool:
            is_listed = any(weight.number in remedy.weights for weight in weights.all_of([variable]))
            return is_listed and remedy.site in (None, sites.innermost())

        remedies.apply(hooks, remedy, is_chosen)
    return SessionUpdates(hooks, sites, weights, updates, layers.in_sessions)


def trace(
    hooks: Hooks,
    journal: Journal,
    sites: Sites,
    launch: Launch,
    tracing: Tracing,
    compiled: bool,
    op_by_op: Callable[[], bool],
    is_near: Callable[[], bool] = lambda: True,
) -> tuple[Steps, TrajectoryRecorder]:
    """Observe the gradients, and keep the ops behind them. Unless `compiled`, functions run op by op when asked."""
    sites.follow_layers(hooks)
    tapes, limits = Tapes(hooks, sites), launch.limits
    if launch.overrides:
        WeightOverrides(hooks, Weights(hooks, sites, tapes, arrays.small_sample), launch.overrides, launch.shards)
    if launch.remedy:
        remedies.apply(hooks, launch.remedy, lambda item: False)
    phases = Phases(hooks, journal, sites, tapes, limits, launch.script.is_patched)
    trajectory = TrajectoryRecorder(hooks, journal, limits, phases)
    recorder = OpRecorder(hooks, sites, tapes, tracing, is_near)
    Declarations(hooks, sites, tapes, recorder)
    trajectory.needs_sources = is_near
    _Router(hooks, sites, tapes, trajectory, on_gpu=False, stager=None, allows_sessions=True)
    if limits.equal_draws:
        equal_draws.install(hooks, replace=True)
    if compiled and not tracing.keeps_xla:
        _force_jit(hooks, sites, xla=False)  # XLA could not hand its intermediate values over.
    if not compiled:
        functions.run_functions_eagerly(hooks, op_by_op)
        functions.interpret_concrete_functions(hooks, lambda: bool(tapes.recording))
    return Steps(hooks, tapes, recorder, BackwardPasses(hooks, recorder, sites)), trajectory


def _force_jit(hooks: Hooks, sites: Sites, xla: bool) -> None:
    functions.force_jit(hooks, xla, sites.is_users)
    keras_hooks.force_jit(hooks, xla)


class _Router:
    def __init__(
        self,
        hooks: Hooks,
        sites: Sites,
        tapes: Tapes,
        trajectory: TrajectoryRecorder,
        on_gpu: bool,
        stager: Stager | None,
        allows_sessions: bool,
    ) -> None:
        self._trajectory = trajectory
        self._stager = stager
        self._allows_sessions = allows_sessions
        self._requests = Requests(sites, tapes)
        self._compiled = CompiledGradients(hooks, trajectory, tapes, on_gpu)
        self._sessions = SessionGradients(hooks, trajectory, ResetWatcher(trajectory, sites), on_gpu)
        self._failures = GraphFailures(hooks, trajectory, self._sessions.running)
        hooks.around(GradientCall, self._route)
        gradient_calls.install(hooks)
        functions.install(hooks)
        session_hooks.install(hooks)
        keras_hooks.publish_loss_scaling(hooks)

    def _route(self, call: GradientCall) -> Iterator[None]:
        ops_before = graphs.count_ops()
        yield
        if call.error:
            call.gradients = [None] * len(call.sources)
        with tensors.our_work():
            if call.error and not all(hasattr(source, "dtype") for source in call.sources):
                return  # It was refused before any backward pass began.
            request = self._requests.describe(call)
            self._failures.register(request, ops_before)
            if call.error and not op_calls.lacks_a_gradient(call.error):  # That is a None, by other means.
                self._trajectory.raised(request, call.error, self._trajectory.next_step(request))
            elif request.executed == "eager":
                self._eager(request)
            elif request.executed != "session":
                self._compiled.capture(request)
            elif self._allows_sessions:
                self._sessions.register(request)
            else:
                reason = "the script builds a v1 graph, which runs only in a session"
                self._trajectory.journal.end(Ending("skipped", reason, whole_mode=True))

    def _eager(self, request: Request) -> None:
        step = self._trajectory.next_step(request)
        if not step:
            return
        fetches = fetches_of(request.call, with_sources=not step.only_watched or self._trajectory.needs_sources())
        values = fetches.rebuild([tensors.to_numpy(tensor) for tensor in fetches.tensors])
        computed = [getattr(g, "values", g) for g in request.call.gradients if g is not None]
        device, staged_seconds = summary_of_devices({tensors.device_of(gradient) for gradient in computed}), None
        calls = sorted(request.tape.compiled_calls) if request.tape else []
        span = self._stager.span(request) if self._stager else None
        if self._stager and span:
            try:
                values.gradients, device, staged_seconds = self._stager.gradients(request, span)
            except NotStageable as why:
                reason = f"the script's gradient cannot be converted to this mode: {why}"
                self._trajectory.journal.end(Ending("skipped", reason))
            request.executed = self._stager.mode
        elif calls:
            request.executed = f"eager+{calls[-1]}"
        self._trajectory.record(request, step, values, device, staged_seconds=staged_seconds)
