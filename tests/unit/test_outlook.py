"""Which code lies ahead, and the gates that let a loop be left."""

import pytest

from gradsleuth.backends.tensorflow.capture.unreached_code import SourceFile
from gradsleuth.backends.tensorflow.hooks import loops
from gradsleuth.backends.tensorflow.hooks.events import LoopStarted
from gradsleuth.backends.tensorflow.hooks.patching import Hooks

LOOP = "import numpy as np\nfor step in range(9):\n    learn()\n"


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ("print(np.gradient(losses), w.numpy())", None),
        ("def unused():\n    learn()", None),
        ("library.any_name(model)", 4),
        ("print(1)\nif more:\n    print(polish(w))", 6),
        ("def round():\n    learn()\nround()", 6),
    ],
)
def test_only_plain_calls_are_known_to_take_no_gradient(rest, line):
    assert SourceFile(LOOP + rest).call_after(3) == line


PROGRAM = """
seen, iter = [], None
for i in range(3):
    seen.append(i)
else:
    seen.append("else")
n = 0
while len(seen) < 7:
    n += 1
    if n == 2:
        continue
    seen.append(n)
seen += [abs(j) for j in (-8, -9)]
"""


@pytest.mark.parametrize("leave", [False, True])
def test_gates_change_nothing_unless_a_loop_is_left(leave):
    gated, plain = {}, {}
    with Hooks() as hooks:
        loops.install(hooks, lambda path: False)
        hooks.listen(LoopStarted, lambda event: setattr(event.loop, "leaving", leave))
        exec(loops.compile_gated(PROGRAM, "<program>"), gated)
    exec(PROGRAM, plain)
    assert gated["seen"] == ([0, "else", 1, 8] if leave else plain["seen"])


def test_gated_code_runs_in_a_process_without_the_gate():
    names = {}
    exec(loops.compile_gated(PROGRAM, "<program>"), names)
    assert names["seen"] == [0, 1, 2, "else", 1, 3, 4, 8, 9]
