"""Finds a gradient call's sources, targets and results among the values of a trace."""

from __future__ import annotations

from typing import Any, Callable

from ..compat import tensors
from ..step.model import Source, Step, Value
from .request import Request


def describe(
    request: Request,
    identity: str,
    value_of: Callable[[Any], Value],
    gradient_value: Callable[[Any], Value | None],
    upstream_value: Callable[[Any], Value | None],
) -> Step:
    call, tape = request.call, request.tape
    watched_variables = {
        id(tensors.handle_of(v)) for v in map(tensors.tf_variable, call.watched_variables) if v is not None
    }

    def tensor_of(item: Any) -> Any:
        variable = tensors.tf_variable(item)
        return item if variable is None else tensors.handle_of(variable)

    sources = []
    for name, item, gradient in zip(request.names, call.sources, call.gradients):
        variable, tensor = tensors.tf_variable(item), tensor_of(item)
        automatic = variable is not None and tape is not None and tape.watches_variables and variable.trainable
        since = 0 if tape is None or automatic else tape.watched.get(tensors.key_of(tensor))
        since = 0 if since is None and id(tensor) in watched_variables else since
        trainable = variable is not None and bool(variable.trainable)
        dtype = (item if variable is None else variable).dtype.base_dtype
        sources.append(
            Source(name, value_of(tensor), dtype, variable is not None, trainable, gradient_value(gradient), since)
        )
    targets = [value_of(tensor_of(target)) for target in call.targets]
    upstreams = [upstream_value(upstream) for upstream in call.upstreams or [None] * len(targets)]
    return Step(identity, call.api, request.site, tape, request.time, sources, targets, upstreams, call.fills_zeros)
