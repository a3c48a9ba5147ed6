"""Records the metrics that `fit` reports after each epoch."""

from __future__ import annotations

import numbers
from typing import Any

from ....records.trajectory import Metric
from ..hooks import keras_hooks
from ..hooks.patching import Hooks, Wrapper
from .sites import Sites

_MOST_EPOCHS = 1000


def follow(hooks: Hooks, sites: Sites, metrics: list[Metric]) -> None:
    def note(epoch: int, logs: Any) -> None:
        site = sites.innermost()
        for name, value in (logs or {}).items():
            if isinstance(value, numbers.Real) and epoch < _MOST_EPOCHS and _measures_predictions(name):
                metric = next((one for one in reversed(metrics) if (one.name, one.site) == (name, site)), None)
                if metric is None:
                    metric = Metric(name, site)
                    metrics.append(metric)
                metric.values.append(float(value))

    def ended(original: Wrapper, callbacks: Any, epoch: int, logs: Any = None) -> Any:
        hooks.guarded(logs, note, epoch, logs)
        return original(callbacks, epoch, logs)

    keras_hooks.on_callback_lists(hooks, lambda owner: hooks.wrap(owner, "on_epoch_end", required=False)(ended))


def _measures_predictions(name: str) -> bool:
    return not name.startswith("val_") and not name.endswith(("loss", "learning_rate", "lr"))
