"""Makes a plain script for each op, and a reproducer for each of its inputs."""

import ast
import functools
import re
from dataclasses import dataclass
from importlib import resources

import yaml

REGISTRY = "registry"  # The variant that lists the registered gradients.
_MAKERS = ("normal", "between", "zeros", "cplx", "well", "exactly")
_MARK = re.compile(r"# (?P<input>[\w ]+), (?P<dtype>\w+), order (?P<order>\d)$")
_CASE = re.compile(r"(?m)^ {4}Case\((.*),$")


@dataclass(frozen=True)
class Probe:
    """One gradient call of an op's script."""

    input: str
    dtype: str
    order: int
    line: int

    @property
    def label(self) -> str:
        return label(self.input, self.order)


def label(name: str, order: object) -> str:
    return f"{name}, order {order}"


def _text(*path: str) -> str:
    return resources.files("gradsleuth.survey").joinpath(*path).read_text(encoding="utf-8")


@functools.cache
def by_op() -> dict[str, dict[str, str]]:
    inputs: dict[str, dict[str, str]] = {}
    for family in yaml.load(_text("inputs.yaml"), yaml.BaseLoader):
        for op in family["ops"]:
            inputs.setdefault(op, {}).update(family["inputs"])
    return dict(sorted(inputs.items()))


class _Lift(ast.NodeTransformer):
    """Puts `x[n]` in the place of each call that makes a source."""

    def __init__(self) -> None:
        self.sources: list[str] = []

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not (isinstance(node.func, ast.Name) and node.func.id in _MAKERS):
            return self.generic_visit(node)
        self.sources.append(ast.unparse(node))
        return ast.parse(f"x[{len(self.sources) - 1}]", mode="eval").body


def script_of(op: str) -> str:
    """Each gradient is taken on a line of its own, which is how the runs tell them apart."""
    if op == REGISTRY:
        return _text("scripts", "registry.py")
    lines = [_text("scripts", "harness.py"), "", "cases = ["]
    for name, expression in sorted(by_op()[op].items(), key=lambda item: item[0].startswith("empty")):
        lift = _Lift()
        forward = re.sub(r"\bop\(", f"raw.{op}(", ast.unparse(lift.visit(ast.parse(expression, mode="eval"))))
        dtype = "complex64" if "cplx(" in expression else "float32"
        lines.append(f"    Case({op!r}, {name!r}, lambda: [{', '.join(lift.sources)}], lambda x: {forward},")
        for order in (1,) if name.startswith(("large", "session")) else (1, 2):
            lines.append(f"        lambda tape, *args: tape.gradient(*args),  # {name}, {dtype}, order {order}")
        lines.append("    ),")
    return "\n".join([*lines, "]", "main(cases)", ""])


def probes_in(script: str) -> list[Probe]:
    marks = ((number, _MARK.search(line)) for number, line in enumerate(script.splitlines(), 1))
    return [Probe(mark["input"], mark["dtype"], int(mark["order"]), number) for number, mark in marks if mark]


def case_of(script: str, probe: Probe) -> str:
    return next(str(case) for case in _CASE.findall(script) if f", {probe.input!r}, " in case)


def reproducer(script: str, probe: Probe, mode: str, threads: str) -> str:
    """The harness without what this input does not need."""
    ending = f"confirm(Case({case_of(script, probe)}), order={probe.order}, mode={mode!r})\n"
    harness = script[: script.index("\ncases = [")]
    parts = {node: ast.get_source_segment(harness, node) or "" for node in ast.parse(harness).body[1:]}
    named = {node.name: node for node in parts if isinstance(node, ast.FunctionDef)}
    needed = {node for node in parts if node not in named.values()}
    for _ in named:
        users = (node for part in (*needed, ast.parse(ending)) for node in ast.walk(part))
        needed |= {named[node.id] for node in users if isinstance(node, ast.Name) and node.id in named}
    kept = [text if isinstance(node, ast.Import) else f"\n{text}\n" for node, text in parts.items() if node in needed]
    pool = f"tf.config.threading.set_intra_op_parallelism_threads({threads})\n" if threads != "default" else ""
    return "\n".join(text for text in kept if text != "import sys") + f"\n\n{pool}{ending}"
