"""Edits to the optimizer, and to what it is given."""

import ast
from collections.abc import Iterator

from gradsleuth.diagnosis.patches import flow, syntax
from gradsleuth.diagnosis.patches.candidate import Alters
from gradsleuth.diagnosis.patches.edits.context import Context, Edit, Edits
from gradsleuth.diagnosis.patches.syntax import argument, called, calls, file_of, operand, replace, text

_DEFAULT_RATES = {"SGD": 0.01, "Adam": 0.001, "AdamW": 0.001, "RMSprop": 0.001, "Adagrad": 0.001, "Nadam": 0.001}
_BATCH_SIZE = 32  # The default of `fit`.
_APPLY = ("apply_gradients", "apply")


def _optimizers(context: Context) -> list[ast.Call]:
    """Nearest first."""
    known = (call for call in calls(context.everywhere) if syntax.library_of(call.func))
    return [
        call for call in known if called(call) in _DEFAULT_RATES or (called(call).endswith("Optimizer") and call.args)
    ]


def _rate(context: Context) -> ast.expr | None:
    """The number itself, in the first optimizer or else in a hand-written update."""
    given = [argument(call, 0, "learning_rate", "lr") for call in _optimizers(context)[:1]]
    for update in calls(context.everywhere, "assign_sub") if not given else []:
        given += [node.left for node in update.args if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)]
    values = (flow.value_of(node) for node in given if node)
    return next((value for value in values if syntax.number(value)), None)


def _with_the_rate_times(context: Context, *factors: float) -> Iterator[Edit]:
    rate, optimizers = _rate(context), _optimizers(context)[:1]
    for factor in factors:
        if rate:
            new = f"{(syntax.number(rate) or 0) * factor:.3g}"
            yield Edit(f"use a learning rate of {new}", [replace(rate, new)])
        elif optimizers and not argument(optimizers[0], 0, "learning_rate", "lr"):
            new = f"{_DEFAULT_RATES[called(optimizers[0])] * factor:.3g}"
            yield Edit(f"use a learning rate of {new}", [syntax.append_argument(optimizers[0], f"learning_rate={new}")])


def lower_the_rate(context: Context) -> Iterator[Edit]:
    return _with_the_rate_times(context, 0.1, 0.01, 0.0001)


def change_the_rate(context: Context) -> Iterator[Edit]:
    factors = {"slow": (100, 10_000), "large": (0.01, 0.001)}.get(context.finding.facts.get("kind", ""), ())
    return _with_the_rate_times(context, *factors)


def usual_rate(context: Context) -> Iterator[Edit]:
    for call in _optimizers(context)[:1]:
        rate, usual = _rate(context), _DEFAULT_RATES.get(called(call), 0)
        if rate and (syntax.number(rate) or 0) < usual:
            yield Edit(f"use a learning rate of {usual}", [replace(rate, str(usual))])


def less_decay(context: Context) -> Iterator[Edit]:
    for call in _optimizers(context) if context.finding.facts.get("kind") == "decay" else []:
        if decay := argument(call, None, "weight_decay"):
            yield Edit("use the default weight decay", [syntax.remove_argument(call, decay)])


def descend(context: Context) -> Iterator[Edit]:
    for call in calls(context.everywhere, "assign_add") if context.finding.facts.get("kind") == "ascent" else []:
        yield Edit("subtract the gradient", [replace(call.func, text(call.func).replace("assign_add", "assign_sub"))])


def _schedules(context: Context) -> list[ast.Call]:
    return [
        call
        for call in calls(context.everywhere)
        if called(call).endswith("Decay") and argument(call, 1, "decay_steps")
    ]


def decay_over_all_steps(context: Context) -> Iterator[Edit]:
    """Where the script shows how many it takes."""
    for schedule in _schedules(context)[:1]:
        given, steps = argument(schedule, 1, "decay_steps"), _steps_of_a_fit(context) or _steps_of_a_loop(context)
        if given and steps:
            yield Edit("let the learning rate decay over all steps", [replace(given, steps)])


def _steps_of_a_fit(context: Context) -> str | None:
    for fit in calls(context.on(context.call_site), "fit"):
        data, size, epochs = argument(fit, 0, "x"), argument(fit, 2, "batch_size"), argument(fit, 3, "epochs")
        given = argument(fit, None, "steps_per_epoch")
        if data and epochs:
            batches = f" // {operand(size) if size else _BATCH_SIZE}" if argument(fit, 1, "y") else ""
            return f"{operand(epochs)} * " + (operand(given) if given else f"len({text(data)}){batches}")
    return None


def _steps_of_a_loop(context: Context) -> str | None:
    loops = (
        [node.iter for node in syntax.around(context.gradient_call) if isinstance(node, ast.For)]
        if context.gradient_call
        else []
    )
    counts = [
        operand(one.args[0])
        if isinstance(one, ast.Call) and called(one) == "range" and len(one.args) == 1
        else f"len({text(one)})"
        for one in loops
    ]
    return " * ".join(reversed(counts)) or None


def constant_rate(context: Context) -> Iterator[Edit]:
    for schedule in _schedules(context)[:1] if context.finding.facts.get("kind", "slow") == "slow" else []:
        if start := argument(schedule, 0, "initial_learning_rate"):
            yield Edit("keep the learning rate constant", [replace(schedule, text(start))])


def true_division(context: Context) -> Iterator[Edit]:
    """An integer division that makes a rate or a factor zero."""
    for node in (*context.feeding, *flow.feeding(_optimizers(context)[:1])):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            alters = Alters.LOSS if context.finding.symptom == "zero_gradient" else Alters.GRADIENT
            yield Edit(
                "divide with `/`, which keeps the fraction",
                [replace(node, f"{operand(node.left)} / {operand(node.right)}")],
                alters,
            )


def apply_it_as_it_is(context: Context) -> Iterator[Edit]:
    asking = context.gradient_call and syntax.parent(context.gradient_call)
    names = flow.names_set(asking) if isinstance(asking, ast.Assign) else set()
    title = "apply the gradient as it is"
    for use in (
        node
        for node in context.blamed
        if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load)
    ):
        ops = [call for call in calls(syntax.around(use)) if syntax.library_of(call.func)]
        if ops and syntax.parent(ops[-1]) is (whole := syntax.statement(use)) and flow.names_set(whole) == {use.id}:
            yield Edit(title, [syntax.remove(whole)])
        elif ops:
            yield Edit(title, [replace(ops[-1], use.id)])


def clear_the_sum(context: Context) -> Iterator[Edit]:
    """It is started again as it was started at first."""
    for name in (node for node in context.blamed if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)):
        for start, value in flow.assignments(name)[:1]:
            if context.statement and calls(syntax.walk(value), "zeros", "zeros_like"):
                zeros = f"{file_of(name).tf}.zeros_like(total)"
                in_place = f"for total in {name.id}:\n    total.assign({zeros})"
                line = in_place if calls(syntax.walk(value), "Variable") else text(start)
                yield Edit("clear the sum after each update", [syntax.insert_after(context.statement, line)])


def same_variables(context: Context) -> Iterator[Edit]:
    for call in calls(context.blamed, "zip", "apply"):
        if context.sources and len(call.args) == 2:
            yield Edit(
                "apply the gradients to the variables that they are for", [replace(call.args[1], text(context.sources))]
            )


def scale_the_loss(context: Context) -> Iterator[Edit]:
    optimizers = filter(None, map(syntax.receiver, calls(context.everywhere, *_APPLY)))
    optimizer, tape, loss = next(optimizers, None), context.tape, context.target
    scalings = calls(flow.feeding(filter(None, [loss])), "scale_loss", "get_scaled_loss")
    if optimizer and context.gradient_call and scalings and called(scalings[0]) == "get_scaled_loss":
        unscaled = f"{text(optimizer)}.get_unscaled_gradients({text(context.gradient_call)})"
        yield Edit("unscale the gradients", [replace(context.gradient_call, unscaled)])
    elif optimizer and tape and loss and not scalings:
        name = file_of(loss).unused_name("scaled_loss")
        scaling = syntax.insert_after(tape.block.body[-1], f"{name} = {text(optimizer)}.scale_loss({text(loss)})")
        yield Edit("differentiate the scaled loss", [scaling, replace(loss, name)])


def lower_bound_first(context: Context) -> Iterator[Edit]:
    for call in calls(context.feeding, "clip_by_value", "clip"):
        if len(call.args) == 3:
            low, high = call.args[1:]
            yield Edit("give the lower bound first", [replace(low, text(high)), replace(high, text(low))])


def apply_the_gradients(context: Context) -> Iterator[Edit]:
    call, sources = context.gradient_call, context.sources
    asking = call and syntax.parent(call)
    makers = [node for node in map(syntax.parent, _optimizers(context)) if isinstance(node, ast.Assign)]
    in_a_model = call and getattr(syntax.scope(call), "name", "") == "train_step" and "self" in flow.names_read(call)
    if sources and context.seen and isinstance(asking, ast.Assign) and (makers or in_a_model):
        optimizer = "self.optimizer" if in_a_model else text(makers[0].targets[0])
        pair = f"{text(asking.targets[0])}, {text(sources)}"
        pairs = f"[({pair})]" if flow.is_a_variable(sources) else f"zip({pair})"
        beside = syntax.block_of(asking)
        last = [asking, *flow.following_from(flow.names_set(asking), beside[beside.index(asking) + 1 :])][-1]
        yield Edit("apply the gradients", [syntax.insert_after(last, f"{optimizer}.apply_gradients({pairs})")])


EDITS: Edits = [
    (["exploding_gradient", "zero_gradient:dead_units", "zero_gradient:saturation"], lower_the_rate),
    (["not_learning:update"], change_the_rate),
    (["misapplied_gradient:rounded_away"], usual_rate),
    (["not_learning:update"], descend),
    (["not_learning:update"], less_decay),
    (["misapplied_gradient:zero_rate", "misapplied_gradient:no_move", "zero_gradient:zero_factor"], true_division),
    (["misapplied_gradient:zero_rate"], decay_over_all_steps),
    (["misapplied_gradient:zero_rate", "not_learning:update"], constant_rate),
    (["misapplied_gradient:unexplained"], apply_it_as_it_is),
    (["misapplied_gradient:never_cleared"], clear_the_sum),
    (["misapplied_gradient:other_variable"], same_variables),
    (["misapplied_gradient:loss_scale"], scale_the_loss),
    (["misapplied_gradient:constant_update"], lower_bound_first),
    (["misapplied_gradient:never_applied"], apply_the_gradients),
]
