"""Hooks on v1 sessions."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.client import session as session_module

from ..compat import tensors
from ..hooks.events import SessionRun
from ..hooks.patching import Hooks, Wrapper


def install(hooks: Hooks) -> None:
    """Runs that are made through callables are published too."""
    base = session_module.BaseSession

    @hooks.wrap(base, "run")
    def _(
        original: Wrapper, self: Any, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        if tensors.is_our_work():
            return original(self, fetches, feed_dict, options, run_metadata)
        plain = functools.partial(original, self)
        event = SessionRun(self.graph, fetches, feed_dict or {}, lambda wanted: plain(wanted, feed_dict), plain)

        def run() -> Any:
            if not event.extra:
                return original(self, fetches, feed_dict, options, run_metadata)
            if event.partitions is None or options is not None:
                result, event.extra_values = original(self, [fetches, event.extra], feed_dict, options, run_metadata)
                return result
            metadata, placed = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
            result, event.extra_values = original(self, [fetches, event.extra], feed_dict, placed, metadata)
            event.partitions.extend(metadata.partition_graphs)
            return result

        return hooks.during(event, run)

    @hooks.wrap(base, "make_callable")
    def _(original: Wrapper, self: Any, fetches: Any, feed_list: Any = None, accept_options: bool = False) -> Any:
        original(self, fetches, feed_list, accept_options)  # For its checks of the arguments.
        return lambda *values, **options: self.run(fetches, dict(zip(feed_list or (), values)), **options)

    @hooks.wrap(base, "_make_callable_from_options")
    def _(original: Wrapper, self: Any, options: Any) -> Any:
        if options.tensor_connection:  # Feeding one tensor to another has no equivalent in `run`.
            return original(self, options)
        fetches, feeds = [list(options.fetch), list(options.target)], list(options.feed)
        return lambda *values, **_: self.run(fetches, dict(zip(feeds, values)))[0]
