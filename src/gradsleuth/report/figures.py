"""The figures of a scenario. Each answers the question in its title, and is left out if it has nothing to show."""

import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from markupsafe import Markup
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator, NullLocator

from gradsleuth import thresholds
from gradsleuth.aggregation.details import ScriptDetails
from gradsleuth.aggregation.training_curves import TrainingCurves
from gradsleuth.results.findings import Agreement, ScriptResult

Scripts = list[tuple[ScriptResult, ScriptDetails]]
_Line = tuple[list[float | None], dict[str, Any]]  # Its values and its style.

_INK = "#010203"  # Becomes `currentColor`, so that the figures follow the page into dark mode.
_BLUE, _ORANGE = "#2b8cca", "#de8f05"  # Told apart with any colour vision, and on either background.
_LINES = [{"color": colour, "linestyle": line} for line in ("-", "--") for colour in (_ORANGE, _BLUE)]
_ROWS = 12
_TRAININGS = 3
_WORST_SHARE = 2  # Of the best constant prediction's loss.
_WIDTH = 5.4
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "text.parse_math": False,
    "axes.unicode_minus": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


@dataclass
class Figure:
    question: str
    caption: str
    svg: Markup
    explains_a_finding: bool = False  # The page folds the others away.


def of_scenario(scripts: Scripts) -> list[Figure]:
    makers = (_agreements, _substitutions, _training, _spread, _oracle, _norms_over_seeds, _norms_per_layer, _time)
    with matplotlib.rc_context(_STYLE):
        return [figure for make in makers for figure in make(scripts[:_ROWS])]


def _canvas(rows: int, labels: Any, columns: int = 1, bottom: float = 0.5) -> tuple[Canvas, Any]:
    """Margins come from the labels' length: a layout engine would draw every figure twice."""
    height = bottom + 0.12 + 0.28 * max(rows, 2)
    left = 0.2 + 0.078 * max(len(label) for label in labels)
    canvas = Canvas(figsize=(_WIDTH, height))
    spacing = {
        "left": left / _WIDTH,
        "right": 0.96,
        "bottom": bottom / height,
        "top": 1 - 0.12 / height,
        "wspace": 0.18,
    }
    return canvas, canvas.subplots(1, columns, sharey=True, gridspec_kw=spacing)


def _figure(question: str, caption: str, canvas: Canvas, explains_a_finding: bool = False) -> Figure:
    stream = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": question + caption}):
        canvas.savefig(
            stream,
            format="svg",
            transparent=True,
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
    svg = stream.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]).replace(_INK, "currentColor")
    svg = re.sub(r"<style.*?</style>", "", re.sub(r"font-family:[^;\"]*;?", "", svg), count=1, flags=re.DOTALL)
    return Figure(question, caption, Markup(re.sub(r"\s*\n\s*", " ", svg)), explains_a_finding)


def _short(labels: Any, length: int = 26) -> list[str]:
    """Keeps them distinct, since seaborn would merge equal ones."""
    short = {
        label: label if len(label) <= length else f"{label[: length // 3]}…{label[-length * 2 // 3 :]}"
        for label in labels
    }
    distinct = {
        label: text if list(short.values()).count(text) == 1 else f"{text} ({n})"
        for n, (label, text) in enumerate(short.items(), 1)
    }
    return [re.sub(r"[\x00-\x1f]", " ", distinct[label]) for label in labels]


def _log_axis(axes: Any, values: Any, label: str) -> float:
    """A log axis whose left end stands for zero, behind a break. Returns that end."""
    positive = [value for value in values if value > 0] or [1e-16]
    zero = 10.0 ** (math.floor(math.log10(min(positive))) - 1)
    high = math.ceil(math.log10(max(positive)) + 0.05)
    powers = range(round(math.log10(zero)), high + 1)
    ticks = [10.0**power for power in powers[:: -(-len(powers) // 6)]]
    axes.set(xscale="log", xlim=(zero / 3, 10.0**high * 2), xlabel=label, ylabel="")
    axes.set_xticks(ticks, ["0", *(f"{tick:.0e}".replace("e-0", "e-").replace("e+0", "e") for tick in ticks[1:])])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.text(zero * 3, 0, "//", transform=axes.get_xaxis_transform(), ha="center", va="center")
    return float(zero)


def _strip(frame: pd.DataFrame, label: str) -> Canvas:
    """The column `x` for each `label`, on a log axis with a place for zero. `wrong` rows get a cross."""
    frame = frame.assign(label=_short(list(frame["label"]), 40))
    canvas, axes = _canvas(frame["label"].nunique(), frame["label"])
    zero = _log_axis(axes, frame["x"], label)
    sns.scatterplot(
        frame.assign(x=frame["x"].clip(lower=zero), wrong=frame.get("wrong", False)),
        x="x",
        y="label",
        hue="wrong",
        palette={False: _BLUE, True: _ORANGE},
        style="wrong",
        markers={False: "o", True: "X"},
        legend=False,
        s=55,
        alpha=0.75,
        linewidth=0,
        ax=axes,
    )
    axes.set(xlabel=label, ylabel="", ylim=(frame["label"].nunique() - 0.5, -0.5))
    return canvas


def _substitutions(scripts: Scripts) -> Iterator[Figure]:
    """Of every fault, since these curves are its proof, and of the first few notes."""
    searched = [(result, finding) for result, _ in scripts for finding in result.findings if len(finding.curves) > 1]
    faults = [pair for pair in searched if pair[1].severity == "fault"]
    notes = [pair for pair in searched if pair[1].severity != "fault"]
    for result, finding in faults + notes[:_TRAININGS]:
        canvas = Canvas(figsize=(_WIDTH, 3.6))
        top = 0.94 - 0.06 * math.ceil(len(finding.curves) / 2)
        axes = canvas.subplots(gridspec_kw={"left": 0.2, "right": 0.97, "bottom": 0.13, "top": top})
        dashes = itertools.cycle(("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))))
        for number, curve in enumerate(finding.curves):
            style: dict[str, Any] = {"color": _INK, "linewidth": 2}
            if curve.cures:
                style = {"color": _ORANGE, "linewidth": 2, "marker": "o", "markersize": 3}
            elif number:
                style = {"color": _BLUE, "linewidth": 1.3, "linestyle": next(dashes)}
            shares = np.clip(np.array(curve.shares, float), 0, _WORST_SHARE)
            axes.plot(curve.steps, shares, label=_short([curve.label], 30)[0], **style)
        axes.axhline(1, color=_INK, linewidth=0.6, alpha=0.5)
        axes.set_yticks([0, 1, _WORST_SHARE], ["perfect", "constant\nprediction", "worse"])
        axes.set(xlabel="step", ylabel="loss", ylim=(-0.05, _WORST_SHARE + 0.05), xlim=(0, None))
        canvas.legend(loc="upper center", ncols=2, frameon=False, fontsize=8.5)
        caption = (
            f"{result.variant}: the loss of the script, and with one thing changed at a time. The model learns where "
            "a line falls below the loss of a constant prediction; those lines have dots. Changes to the data, the "
            "model or the loss are trained with Adam on the script's batches, and scored on held-out examples."
        )
        yield _figure("Which change makes the model learn?", caption, canvas, True)


def _training(scripts: Scripts) -> Iterator[Figure]:
    """For the scripts with a fault, or else for the first."""
    known = [(result, details.training) for result, details in scripts if details.training]
    for result, curves in [pair for pair in known if pair[0].faults][:_TRAININGS] or known[:1]:
        canvas = Canvas(figsize=(_WIDTH, 4.6))
        spacing = {"left": 0.14, "right": 0.97, "bottom": 0.1, "top": 0.9, "hspace": 0.14}
        loss, gradients, updates = canvas.subplots(3, 1, sharex=True, gridspec_kw=spacing)
        _curves(loss, "loss", curves.steps, [(curves.losses, {"color": _INK})])
        styles = [
            {"color": _ORANGE, "linewidth": 2, "linestyle": "--", "zorder": 3, "label": _faulty_names(curves)}
            if layer.faulty
            else {"color": _BLUE, "linewidth": 1, "label": "other layers" if _faulty_names(curves) else "layers"}
            for layer in curves.layers
        ]
        layers = list(zip(curves.layers, styles, strict=True))
        _curves(gradients, "gradient", curves.steps, [(layer.gradients, style) for layer, style in layers])
        between = [step + 0.5 for step in curves.steps]
        _curves(updates, "update", between, [(layer.updates, style) for layer, style in layers])
        updates.set_xlabel("step")
        updates.xaxis.set_major_locator(MaxNLocator(integer=True))
        handles = {line.get_label(): line for line in updates.get_lines()}
        canvas.legend(handles.values(), handles, loc="upper center", ncols=2, frameon=False)
        where = f", line {curves.line}" if curves.line else ""
        hidden = f" {curves.hidden} more layers are not shown." if curves.hidden else ""
        has_nan = None in curves.losses or any(None in layer.gradients for layer in curves.layers)
        caption = (
            f"{result.variant}{where}: the absolute loss, and the norm of each layer's gradient and update, on log "
            f"scales. An update lies between two steps.{' A line stops where it is NaN or Inf.' * has_nan}{hidden}"
        )
        is_telling = any(fault.symptom not in ("run_to_run", "mismatch") for fault in result.faults)
        yield _figure("How do the loss, the gradients and the updates change?", caption, canvas, is_telling)


def _faulty_names(curves: TrainingCurves) -> str:
    names = _short([layer.name for layer in curves.layers if layer.faulty], 22)
    return f"at fault: {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}" if names else ""


def _curves(axes: Any, label: str, steps: Sequence[float], lines: list[_Line]) -> None:
    """On a log axis whose lower end stands for zero, if any value is."""
    values = [value for line, _ in lines for value in line if value is not None]
    positive = [value for value in values if value > 0] or [1.0]
    low, high = math.floor(math.log10(min(positive))) - (0 in values), math.floor(math.log10(max(positive))) + 1
    for line, style in lines:
        heights = [math.nan if value is None else math.log10(value) if value else low for value in line]
        axes.plot(steps[: len(line)], heights, **style)
    powers = range(low, high + 1)[:: -(-(high - low + 1) // 4)]
    axes.set_yticks(powers, ["0" if power == low and 0 in values else f"{10.0**power:g}" for power in powers])
    axes.set(ylabel=label, ylim=(low - (high - low) * 0.06, high))
    axes.yaxis.set_label_coords(-0.125, 0.5)
    if 0 in values:
        axes.text(0, low + 0.5, "≈", transform=axes.get_yaxis_transform(), ha="center", va="center")
    if not values:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "none was recorded", ha="center", va="center", transform=axes.transAxes)


def _agreements(scripts: Scripts) -> Iterator[Figure]:
    compared = [(result.variant, result.agreement) for result, _ in scripts if result.agreement]
    yield from filter(None, (of_agreement(*one) for one in compared[:_TRAININGS]))


def of_agreement(name: str, agreement: Agreement) -> Figure | None:
    """Only where the two differ. One step alone is in the table beside it."""
    if len(agreement.steps) < 2 or not agreement.parting:
        return None
    with matplotlib.rc_context(_STYLE):
        canvas = Canvas(figsize=(_WIDTH, 3.3))
        axes = canvas.subplots(gridspec_kw={"left": 0.14, "right": 0.97, "bottom": 0.14, "top": 0.74})
        shown = sorted(agreement.distances, key=lambda variable: -max(agreement.distances[variable]))[: len(_LINES)]
        lines: list[_Line] = [
            (list(agreement.distances[variable]), {"label": label, "marker": ".", "markersize": 4, **style})
            for variable, label, style in zip(shown, _short(shown), _LINES, strict=False)
        ]
        of_weights = agreement.parting.cause in ("weights", "update")
        if of_weights:
            lines.append((list(agreement.weights), {"color": _INK, "linewidth": 1.2, "label": "the weights"}))
        mark: list[float | None] = [thresholds.SURELY_ROUNDING_IN_SINGLE] * len(agreement.steps)
        lines.append((mark, {"color": _INK, "linewidth": 0.8, "linestyle": ":", "label": "rounding error lies below"}))
        _curves(axes, "relative difference", agreement.steps, lines)
        axes.axvline(agreement.parting.step, color=_INK, linewidth=5, alpha=0.2, label="first difference")
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        canvas.legend(loc="upper center", ncols=2, frameon=False, fontsize=8.5)
        part = f"the {len(shown)} variables that differ most" if agreement.distances.keys() - shown else "each variable"
        caption = (
            f"The coloured lines compare the two gradients of {part}: 0 means equal, and 1 that they differ by "
            "as much as their own size. Both scripts are given the same weights before each step."
        ) + " The line for the weights shows how much their own would differ." * of_weights
        return _figure(f"At which step do `{name}` and `{agreement.reference}` start to differ?", caption, canvas, True)


def _spread(scripts: Scripts) -> Iterator[Figure]:
    for result, details in scripts:
        if any(gap for gaps in details.spread.values() for gap in gaps):
            # Each value of each axis beside the plain script, and their combinations only if there is room.
            shown = sorted(details.spread.items(), key=lambda item: item[0].count("=") - ("seed=" in item[0]))[:_ROWS]
            frame = pd.DataFrame(
                [(label.replace("seed=integer", "with a seed"), gap) for label, gaps in shown for gap in gaps],
                columns=["label", "x"],
            )
            left_out = len(details.spread) - len(shown)
            caption = (
                f"{result.variant}: each dot compares two runs with the same settings. At 0 their gradients are "
                "identical, as they should be."
            )
            if left_out:
                caption += f" {left_out} combined settings are not drawn."
            canvas = _strip(frame, "relative difference between the runs")
            yield _figure("Under which settings do identical runs differ?", caption, canvas, bool(result.faults))
            return


def _oracle(scripts: Scripts) -> Iterator[Figure]:
    errors = [
        (
            f"{result.variant}, {check.where.partition(',')[0]}",
            abs(check.autodiff - check.differences) / (max(abs(check.autodiff), abs(check.differences)) or 1.0),
            check.result == "disagrees",
        )
        for result, _ in scripts
        if not any(
            fault.symptom in ("none_gradient", "non_finite") for fault in result.faults
        )  # It would seem to pass.
        for check in result.oracle
        if check.result in ("agrees", "disagrees") and check.autodiff is not None and check.differences is not None
    ]
    if len(errors) > 1:
        canvas = _strip(pd.DataFrame(errors, columns=["label", "x", "wrong"]), "relative error")
        caption = (
            "Each mark is one gradient, by the line that computes it. A dot matches finite differences within "
            "rounding error, and a cross does not. A match means that TensorFlow differentiates the script "
            "correctly, not that the script computes what was meant."
        )
        yield _figure("Do the gradients match finite differences?", caption, canvas)


def _norms_over_seeds(scripts: Scripts) -> Iterator[Figure]:
    rows = [
        (result.variant, norm, seed)
        for result, details in scripts
        if len(set(details.norms_by_seed.values())) > 1
        for seed, norm in details.norms_by_seed.items()
    ]
    if not rows:
        return
    frame = pd.DataFrame(rows, columns=["label", "x", "seed"])
    frame["label"] = _short(list(frame["label"]))
    canvas, axes = _canvas(frame["label"].nunique(), frame["label"])
    if len(frame) >= 10 * frame["label"].nunique():
        sns.boxplot(frame, x="x", y="label", fill=False, color=_ORANGE, showfliers=False, width=0.6, ax=axes)
    axes.locator_params(axis="x", nbins=5)
    few = frame["seed"].nunique() <= 4
    marks = {"style": "seed"} if few else {}
    sns.scatterplot(frame, x="x", y="label", color=_BLUE, s=45, alpha=0.7, linewidth=0, ax=axes, **marks)
    if few:
        axes.set_position(axes.get_position().shrunk(0.85, 1))
        sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1.15), frameon=False, labelspacing=0.1)
    axes.set(
        xlabel="norm of the gradient",
        ylabel="",
        xlim=(0, frame["x"].max() * 1.08),
        ylim=(frame["label"].nunique() - 0.5, -0.5),
    )
    yield _figure(
        "How much does the gradient's norm depend on the seed?",
        "Each mark is the first gradient under one seed that gradsleuth set. The script sets no seed itself.",
        canvas,
    )


def _norms_per_layer(scripts: Scripts) -> Iterator[Figure]:
    for result, details in scripts:
        norms = list(details.norms_by_source.items())
        if len(norms) > 2:
            shown = norms[:: -(-len(norms) // (2 * _ROWS))]
            part = "" if len(shown) == len(norms) else f" {len(shown)} of {len(norms)} variables are shown."
            canvas = _strip(pd.DataFrame(shown, columns=["label", "x"]), "norm of the gradient")
            yield _figure("Does the gradient reach every layer?", f"{result.variant}, at the first step.{part}", canvas)
            return


def _time(scripts: Scripts) -> Iterator[Figure]:
    for result, details in scripts:
        if len(details.timings) < 2:
            continue
        timings = details.timings[:_ROWS]
        labels = [f"{timing.setting} *" if timing.staged else timing.setting for timing in timings]
        panels = [("to the first gradient (ms)", [timing.first for timing in timings], _BLUE)]
        if sum(timing.steady is not None for timing in timings) > 1:
            panels.append(("each later step (ms)", [timing.steady or math.nan for timing in timings], _ORANGE))
        canvas, axes = _canvas(len(timings), labels, len(panels))
        for (title, seconds, colour), panel in zip(panels, np.atleast_1d(axes), strict=True):
            milliseconds = np.array(seconds) * 1000
            sns.barplot(x=milliseconds, y=labels, order=labels, color=colour, errorbar=None, orient="h", ax=panel)
            for row in np.flatnonzero(np.isfinite(milliseconds)):
                panel.text(
                    milliseconds[row],
                    row,
                    f" {milliseconds[row]:.3g}" if milliseconds[row] < 1000 else f" {milliseconds[row]:.0f}",
                    va="center",
                    fontsize=8.5,
                )
            panel.set(xlabel=title, ylabel="", xlim=(0, np.nanmax(milliseconds) * 1.3), xticks=[])
        staged = (
            " * Only the gradient is timed, without the script's Python."
            if any(timing.staged for timing in timings)
            else ""
        )
        caption = (
            f"{result.variant}: median times, with one setting changed at a time. "
            f"The first gradient includes start-up and compilation.{staged}"
        )
        yield _figure("How long does a step take with each setting?", caption, canvas)
        return
