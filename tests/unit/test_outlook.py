"""Which gradient code lies ahead, and the gates that let a loop be left."""

import textwrap

import pytest

from gradsleuth.backends.tensorflow.capture.unreached_code import UnreachedCode
from gradsleuth.backends.tensorflow.hooks import loops
from gradsleuth.backends.tensorflow.hooks.events import LoopStarted
from gradsleuth.backends.tensorflow.hooks.patching import Hooks

LIBRARY = "def learn():\n    tape.gradient(loss, w)\n\nclass Agent:\n    def improve(self):\n        learn()\n"
LOOP = "for step in range(9):\n    learn()\n"


def outlook(text):
    return UnreachedCode({"main.py": text, "library.py": LIBRARY})


@pytest.mark.parametrize(
    ("rest", "lines"),
    [
        ("print(np.gradient(losses))\nmodel.evaluate(x)", []),
        ("def unused():\n    learn()", []),
        ("agent = Agent()\nagent.improve()", [4]),
        ("if more:\n    model.fit(x)", [4]),
        ("Process(target=learn).start()", [3]),
        ("from library import learn as again\nagain()", [4]),
        ("session.run(accuracy)", []),
    ],
)
def test_gradient_code_after_a_loop(rest, lines):
    assert [found.first for found in outlook(LOOP + rest).after("main.py", 2, sessions=False)] == lines


def test_any_run_may_take_a_gradient_once_a_graph_has_one():
    text = LOOP + "def go():\n    session.run(op)\ngo()"
    assert [found.first for found in outlook(text).after("main.py", 2, sessions=True)] == [5]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("if step > 5:\n    learn()", [4]),
        ("if step < 5:\n    continue\nlearn()", [5]),
        ("if options.penalty:\n    learn()", []),
        ("if FLAG:\n    learn()", []),
        ("if step % 2:\n    print(loss)", []),
    ],
)
def test_gradient_code_that_only_some_turns_reach(body, lines):
    found = outlook(LOOP + textwrap.indent(body, "    ")).branches("main.py", 1, sessions=False)
    assert [branch.first for branch in found] == lines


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
