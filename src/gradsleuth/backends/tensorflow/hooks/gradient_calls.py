"""Hooks on every way that a script asks for a gradient."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import threading
import weakref
from types import FrameType
from typing import Any, Callable, Iterator

import tensorflow as tf
from tensorflow.python.eager import backprop
from tensorflow.python.ops import gradients_util

from ..compat import tensors
from . import patching
from .events import GradientCall, TapeClosed, TapeOpened, TapeReset, TapeWatched
from .patching import Hooks, Wrapper

# TensorFlow builds forward mode, recomputation and its own checks from plain gradient calls.
_INTERNAL_CALLERS = re.compile(
    r"tensorflow\w*/python/\w+/(forwardprop|custom_gradient|script_ops|gradient_checker\w*)\.py$"
)


class _Current(threading.local):
    call: GradientCall | None = None


_current = _Current()


def _flat(structure: Any) -> list[Any]:
    """Flatten, with ragged and sparse tensors standing for their values."""

    def values(item: Any) -> Any:
        if isinstance(item, tf.RaggedTensor):
            return item.flat_values
        return item.values if isinstance(item, tf.SparseTensor) else item

    return [values(item) for item in tf.nest.flatten(structure)]


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename in (__file__, patching.__file__):
        frame = frame.f_back
    return frame


@contextlib.contextmanager
def unpublished(call: GradientCall) -> Iterator[None]:
    """Gradient calls in this block count as parts of `call`."""
    _current.call = call
    try:
        yield
    finally:
        _current.call = None


def install(hooks: Hooks) -> None:
    _publish_gradient_calls(hooks)
    _publish_tape_events(hooks)
    if hasattr(getattr(tf, "autodiff", None), "ForwardAccumulator"):  # From 2.1.
        _publish_forward_mode(hooks, tf.autodiff.ForwardAccumulator)


def _publish_gradient_calls(hooks: Hooks) -> None:
    def published(call: GradientCall, compute: Callable[[], Any]) -> Any:
        def work() -> Any:
            with unpublished(call):
                result = compute()
            call.gradients = _flat(result)
            return result

        return hooks.during(call, work)

    def on_tape(api: str, original: Wrapper, tape: Any, *args: Any, **kwargs: Any) -> Any:
        if _current.call or tensors.is_our_work() or _INTERNAL_CALLERS.search(_caller().f_code.co_filename):
            return original(tape, *args, **kwargs)
        try:
            given = _signature(original).bind(tape, *args, **kwargs).arguments
            watched = list(tape.watched_variables())
        except (TypeError, AttributeError):
            return original(tape, *args, **kwargs)  # Let TensorFlow say what is wrong.
        upstreams = given.get("output_gradients")
        call = GradientCall(
            api,
            _flat(given["target"]),
            _flat(given["sources" if "sources" in given else "source"]),
            None if upstreams is None else _flat(upstreams),
            tape,
            _fills_zeros(given),
            watched,
            spends_tape=not tape._persistent,
        )
        return published(call, lambda: original(tape, *args, **kwargs))

    for api in ("gradient", "jacobian", "batch_jacobian"):
        hooks.wrap(backprop.GradientTape, api)(functools.partial(on_tape, api))

    @hooks.wrap(gradients_util, "_GradientsHelper")
    def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        caller = _caller()
        if _current.call or tensors.is_our_work() or caller.f_code.co_name not in ("gradients", "gradients_v2"):
            return original(*args, **kwargs)
        given = _signature(original).bind(*args, **kwargs).arguments
        upstreams = given.get("grad_ys")
        by_optimizer = caller.f_back is not None and caller.f_back.f_code.co_name == "compute_gradients"
        call = GradientCall(
            "optimizer" if by_optimizer else "tf.gradients",
            _flat(given["ys"]),
            _flat(given["xs"]),
            None if upstreams is None else _flat(upstreams),
            fills_zeros=_fills_zeros(given),
        )
        return published(call, lambda: original(*args, **kwargs))


_signature = functools.lru_cache(maxsize=None)(inspect.signature)


def _fills_zeros(given: Any) -> bool:
    return "zero" in str(given.get("unconnected_gradients", "")).lower()


def _publish_tape_events(hooks: Hooks) -> None:
    @hooks.wrap(backprop.GradientTape, "_push_tape")
    def _(original: Wrapper, tape: Any, *args: Any, **kwargs: Any) -> None:
        original(tape, *args, **kwargs)
        if not tensors.is_our_work():
            hooks.publish(TapeOpened(tape, tape._watch_accessed_variables))

    @hooks.wrap(backprop.GradientTape, "_pop_tape")
    def _(original: Wrapper, tape: Any) -> None:
        original(tape)
        if not tensors.is_our_work():
            hooks.publish(TapeClosed(tape))

    @hooks.wrap(backprop.GradientTape, "reset")
    def _(original: Wrapper, tape: Any) -> None:
        if not tensors.is_our_work():
            hooks.publish(TapeReset(tape))
        original(tape)

    @hooks.wrap(backprop.GradientTape, "watch")
    def _(original: Wrapper, tape: Any, tensor: Any) -> None:
        original(tape, tensor)
        if not tensors.is_our_work():
            hooks.publish(TapeWatched(tape, _flat(tensor)))


def _publish_forward_mode(hooks: Hooks, accumulator_class: Any) -> None:
    """An accumulator is published as a tape that watches its primals."""
    given: weakref.WeakKeyDictionary[Any, tuple[list[Any], list[Any]]] = weakref.WeakKeyDictionary()

    @hooks.wrap(accumulator_class, "__init__")
    def _(original: Wrapper, accumulator: Any, primals: Any, tangents: Any) -> None:
        original(accumulator, primals, tangents)
        if not tensors.is_our_work():
            given[accumulator] = _flat(primals), _flat(tangents)

    @hooks.wrap(accumulator_class, "_push_accumulator")
    def _(original: Wrapper, accumulator: Any) -> None:
        original(accumulator)
        if accumulator in given:
            hooks.publish(TapeOpened(accumulator, watches_variables=False))
            hooks.publish(TapeWatched(accumulator, given[accumulator][0]))

    @hooks.wrap(accumulator_class, "_pop_accumulator")
    def _(original: Wrapper, accumulator: Any) -> None:
        original(accumulator)
        hooks.publish(TapeClosed(accumulator))

    @hooks.wrap(accumulator_class, "jvp")
    def _(original: Wrapper, accumulator: Any, primals: Any, *args: Any, **kwargs: Any) -> Any:
        results = original(accumulator, primals, *args, **kwargs)
        sources, tangents = given.get(accumulator, ([], []))
        options = _signature(original).bind(accumulator, primals, *args, **kwargs).arguments
        if sources and not _current.call:
            for target, result in zip(_flat(primals), _flat(results)):
                call = GradientCall("jvp", [target], sources, None, accumulator, _fills_zeros(options))
                call.gradients, call.tangents = [result] * len(sources), tangents
                hooks.during(call, lambda: None)
        return results
