"""Cures that can be applied to a script from outside, for a run that shows whether they work."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable, Iterator

import tensorflow as tf
from tensorflow.python.eager import backprop
from tensorflow.python.ops import array_ops, gen_array_ops, gen_nn_ops, gradients_util, nn_impl

from .... import thresholds
from ....records.experiments import Remedy
from ..compat import graphs, holders, optimizers, tensors
from . import keras_hooks, strategies
from .events import GradientCall
from .patching import Hooks, Wrapper
from .pipelines import Shuffling
from .training_events import Applying, Fitting, OptimizerMade, VariableWritten

IsChosen = Callable[[Any], bool]  # Whether a variable is one of the remedy's weights.

_PLAIN_RATE = 0.01  # For a weight that is trained in a script that has no optimizer to copy.
_TINY = 1e-30


def _change_gradients(hooks: Hooks, change: Callable[[list[Any]], list[Any]]) -> None:
    def changed(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        flat = tf.nest.flatten(result)
        present = [gradient for gradient in flat if gradient is not None]
        if tensors.is_our_work() or not present:
            return result
        new = iter(change(present))
        return tf.nest.pack_sequence_as(result, [None if gradient is None else next(new) for gradient in flat])

    hooks.wrap(backprop.GradientTape, "gradient")(changed)

    @hooks.wrap(gradients_util, "_GradientsHelper")
    def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        # The gradients of loops and conds are built with this too.
        nested = tensors.current_graph().building_function or kwargs.get("src_graph") is not None
        return original(*args, **kwargs) if nested else changed(original, *args, **kwargs)


def _clip(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    _change_gradients(hooks, lambda gradients: list(tf.clip_by_global_norm(gradients, remedy.amount)[0]))


def _scale_gradients(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    _change_gradients(hooks, lambda gradients: [tf.convert_to_tensor(g) * remedy.amount for g in gradients])


def _scale_steps(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    """Takes back most of each update, which is a smaller rate whatever the optimizer and its schedule."""

    def update(event: Applying) -> Iterator[None]:
        with tensors.our_work():
            variables = [tensors.tf_variable(variable) for variable in event.variables]
            before = [tf.identity(variable) + 0 for variable in variables]
        yield
        with tensors.our_work():
            for variable, value in zip(variables, before):
                variable.assign(value + remedy.amount * (variable - value))

    def in_session(event: Applying) -> Iterator[None]:
        """Nothing would run ops of ours, so the rate itself changes while the update is built."""
        settings = optimizers.settings(event.optimizer)
        rates = {name: settings[name] for name in optimizers.RATE_NAMES if name in settings}
        settings.update({name: rate * remedy.amount for name, rate in rates.items()})
        yield
        settings.update(rates)

    hooks.around(Applying, lambda event: (in_session if tensors.how_it_executes() == "session" else update)(event))


def _keep_optimizer(hooks: Hooks, remedy: Remedy, is_chosen: IsChosen) -> None:
    kept: list[Any] = []

    def update(event: Applying) -> Iterator[None]:
        if any(map(is_chosen, event.variables)):
            kept.append(event.optimizer)
            if type(event.optimizer) is type(kept[0]):
                rate = getattr(event.optimizer, "learning_rate", None)
                if event.optimizer is not kept[0] and tensors.tf_variable(rate) is not None:
                    with tensors.our_work():
                        kept[0].learning_rate.assign(rate)
                event.optimizer = kept[0]
            del kept[1:]
        yield

    hooks.around(Applying, update)


def _train_too(hooks: Hooks, remedy: Remedy, is_chosen: IsChosen) -> None:
    """With a copy of the script's latest optimizer, since its own refuses a variable that it was not built for."""
    latest: list[Any] = []
    copies: dict[tuple[int, ...], Any] = {}
    in_graphs: list[Any] = []

    def descend(gradients: list[Any], variables: list[Any]) -> None:
        key = tuple(map(id, variables))
        if key not in copies and latest:
            with tf.init_scope():
                copies[key] = latest[-1].from_config(latest[-1].get_config())
                getattr(copies[key], "build", list)(variables)
        pairs = [(gradient, variable) for gradient, variable in zip(gradients, variables) if gradient is not None]
        if pairs and key in copies:
            copies[key].apply_gradients(pairs)
        if key not in copies:
            for gradient, variable in pairs:
                variable.assign_sub(_PLAIN_RATE * tf.convert_to_tensor(gradient))

    @hooks.wrap(backprop.GradientTape, "gradient")
    def _(original: Wrapper, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        missing = [] if tensors.is_our_work() else list(filter(is_chosen, tape.watched_variables()))
        if not missing:
            return original(tape, target, sources, *args, **kwargs)
        asked, more = original(tape, target, [sources, missing], *args, **kwargs)
        with tensors.our_work():
            descend(more, missing)
        return asked

    def update(event: Applying) -> Iterator[None]:
        """The first Keras takes the gradients itself, of whichever variables it is given."""
        if all(gradient is None for gradient in event.gradients):
            event.variables += [
                v for v in tf.compat.v1.trainable_variables() if is_chosen(v) and id(v) not in in_graphs
            ]
            in_graphs.extend(map(id, event.variables))
        yield

    def made(event: OptimizerMade) -> None:
        if hasattr(event.optimizer, "from_config") and not hasattr(event.optimizer, "inner_optimizer"):
            latest[:] = [event.optimizer]

    hooks.listen(OptimizerMade, made)
    hooks.around(Applying, update)


def _unfreeze_for_own_fit(hooks: Hooks, remedy: Remedy, is_chosen: IsChosen) -> None:
    def fitting(event: Fitting) -> Iterator[None]:
        model = event.model
        with tensors.our_work():
            if not model.built or holders.trainable(model) or not any(map(is_chosen, holders.listed(model))):
                return
            model.trainable = True
        yield
        with tensors.our_work():
            model.trainable = False

    hooks.around(Fitting, fitting)


def _as_logits(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    """Tells the cross-entropies of Keras that they get logits."""

    def on_logits(original: Wrapper, target: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("from_logits", None)
        return original(target, output, True, *args[1:], **kwargs)

    def patch(module: ModuleType) -> None:
        names = [f"{kind}_crossentropy" for kind in ("binary", "categorical", "sparse_categorical")]
        if hasattr(module, names[0]) and module.__name__ not in ("keras.src.backend", "keras.backend.common"):
            hooks.wrap(module, *names)(on_logits)

    hooks.when_imported("keras.src.ops", patch)
    for root in keras_hooks.ROOTS:
        # Keras 3 has its functions in `ops`, and a `keras.backend` without them.
        hooks.when_imported(f"{root}.backend", patch)


def _undo_squashing(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    """Gives a loss on logits the logits behind the probabilities that it got."""

    def logs(values: Any) -> Any:
        sums_to_one = tf.reduce_all(tf.abs(tf.reduce_sum(values, -1) - 1) < thresholds.SUMS_TO_ONE)
        return _either(sums_to_one & tf.reduce_all(values >= 0), tf.math.log(tf.maximum(values, _TINY)), values)

    def odds(values: Any) -> Any:
        inside = tf.clip_by_value(values, 1e-7, 1 - 1e-7)
        return _either(tf.reduce_all((values >= 0) & (values <= 1)), tf.math.log(inside / (1 - inside)), values)

    def softmax_loss(original: Wrapper, features: Any, *args: Any, **kwargs: Any) -> Any:
        return original(logs(features), *args, **kwargs)

    def sigmoid_loss(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        if "logits" in kwargs:
            kwargs["logits"] = odds(tf.convert_to_tensor(kwargs["logits"]))
        return original(*args, **kwargs)

    fused = "softmax_cross_entropy_with_logits", "sparse_softmax_cross_entropy_with_logits"
    hooks.wrap(gen_nn_ops, *fused)(softmax_loss)
    plain = nn_impl.sigmoid_cross_entropy_with_logits
    for module in {nn_impl, tf.nn, tf.compat.v1.nn, sys.modules["tensorflow.python.ops.nn"]}:
        if getattr(module, "sigmoid_cross_entropy_with_logits", None) is plain:
            hooks.wrap(module, "sigmoid_cross_entropy_with_logits")(sigmoid_loss)


def _either(condition: Any, first: Any, second: Any) -> Any:
    weight = tf.cast(condition, first.dtype)
    return weight * first + (1 - weight) * second


def _no_numerics_checks(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    """Lets a NaN go on to the loss or the gradient, from where it can be traced."""
    owners = gen_array_ops, array_ops, tf.debugging, tf.compat.v1, tf.compat.v1.debugging
    for owner in (owner for owner in owners if hasattr(owner, "check_numerics")):
        hooks.wrap(owner, "check_numerics")(lambda original, tensor, *args, **kwargs: tf.identity(tensor))
    for owner in (owner for owner in owners if hasattr(owner, "enable_check_numerics")):
        hooks.wrap(owner, "enable_check_numerics")(lambda original, *args, **kwargs: None)


def _skip_writes(hooks: Hooks, remedy: Remedy, is_chosen: IsChosen) -> None:
    def written(event: VariableWritten) -> None:
        event.is_skipped = is_chosen(event.variable)

    hooks.listen(VariableWritten, written)


def _no_constraints(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    def update(event: Applying) -> Iterator[None]:
        for variable in event.variables:
            variable._constraint = None  # TensorFlow's variables have no setter.
        yield

    hooks.around(Applying, update)


def _no_weight_decay(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    def update(event: Applying) -> Iterator[None]:
        for optimizer in optimizers.with_wrapped(event.optimizer):
            if getattr(optimizer, "weight_decay", None) is not None:
                optimizer.weight_decay = 0.0
        yield

    hooks.around(Applying, update)


def _fixed_rate(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    def update(event: Applying) -> Iterator[None]:
        settings = optimizers.settings(event.optimizer)
        for name in (name for name in optimizers.RATE_NAMES if name in settings):
            if tensors.tf_variable(settings[name]) is None:
                settings[name] = remedy.amount
            else:  # A callback may go on reading and setting it.
                with tensors.our_work():
                    settings[name].assign(remedy.amount)
        yield

    hooks.around(Applying, update)


def _no_shuffle(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    def shuffling(event: Shuffling) -> None:
        event.is_on = False

    hooks.listen(Shuffling, shuffling)


def _resource_variables(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    tf.compat.v1.enable_resource_variables()


def _read_before_update(hooks: Hooks, remedy: Remedy, _: IsChosen) -> None:
    """A reference variable's gradient, and so its update, waits for the ops of the backward pass that read it.

    TensorFlow's own `gate_gradients` adds ops, which would change the seeds of later random ops.
    """

    def gate(call: GradientCall) -> Iterator[None]:
        start = graphs.count_ops()
        yield
        if tensors.how_it_executes() != "session" or call.error:
            return
        new = graphs.ops_between(tensors.current_graph(), start, graphs.count_ops())
        backward = {op for op in new if op._control_flow_context is None}
        for source, gradient in zip(call.sources, call.gradients):
            last: Any = getattr(getattr(gradient, "values", gradient), "op", None)
            for reader in graphs.readers_in_place(source.op) if last in backward else ():
                if reader in backward and last not in graphs.ops_behind([reader]):
                    last._add_control_input(reader)

    hooks.around(GradientCall, gate)


_REMEDIES: dict[str, Callable[[Hooks, Remedy, IsChosen], None]] = {
    "clip": _clip,
    "scale_gradients": _scale_gradients,
    "scale_steps": _scale_steps,
    "keep_optimizer": _keep_optimizer,
    "train_too": _train_too,
    "unfreeze": _unfreeze_for_own_fit,
    "as_logits": _as_logits,
    "undo_squashing": _undo_squashing,
    "skip_writes": _skip_writes,
    "no_constraints": _no_constraints,
    "no_weight_decay": _no_weight_decay,
    "fixed_rate": _fixed_rate,
    "no_shuffle": _no_shuffle,
    "resource_variables": _resource_variables,
    "read_before_update": _read_before_update,
    "no_numerics_checks": _no_numerics_checks,
    "one_replica": lambda hooks, *_: strategies.use_one_replica(hooks),
}


def apply(hooks: Hooks, remedy: Remedy, is_chosen: IsChosen) -> None:
    _REMEDIES[remedy.kind](hooks, remedy, is_chosen)
