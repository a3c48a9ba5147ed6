"""Only code that may depend on hash order gets the cold control runs."""

import pytest

from gradsleuth.backends.tensorflow.hooks import loops
from gradsleuth.backends.tensorflow.hooks.events import FunctionCall
from gradsleuth.backends.tensorflow.hooks.hash_order import HashOrder
from gradsleuth.backends.tensorflow.hooks.patching import Hooks


def may_matter(text, calls_a_function=False):
    with Hooks() as hooks:
        order = HashOrder(hooks)
        exec(loops.compile_gated(text, "train.py"), {})
        if calls_a_function:
            hooks.during(FunctionCall(xla=False), lambda: None)
        return order.may_matter()


@pytest.mark.parametrize(
    "text",
    [
        "names = list(set('ab'))",
        "names = [name for name in {'a', 'b'}]",
        "names = {word.lower() for word in ['A']}",
        "seen = set()\nseen.add('a')",
        "def first(item):\n    return list({item})\nfirst('a'), first(1)",
        "pairs = frozenset([(1, 'a')])",
        "bucket = hash('a') % 7",
        "names = set().union(['a'], ['b'])",
        "names = {'a': 1}.keys() & {'a': 2}.keys()",
        "import collections\nindex = collections.defaultdict(set)",
        "order = sorted(set('ab'), key=len)",
        "address = id(object())",
    ],
)
def test_a_set_of_other_things_than_numbers_may(text):
    assert may_matter(text)


@pytest.mark.parametrize(
    "text",
    [
        "steps = list({10, 20})",
        "import numpy as np\nclasses = list(set(np.arange(3)))",
        "seen = set()\nfor n in range(3):\n    seen.add((n, n / 2))",
        "bucket = hash(3)",
        "vocabulary = sorted(set('text'))\nsize = len(set('text'))",
        "assert 'a' in {'a', 'b'}",
        "def pick(names: set) -> set:\n    return names\nassert isinstance(pick({1}), set)",
        "match {1}:\n    case set():\n        pass",
        "def unused():\n    return set('ab')",
    ],
)
def test_numbers_and_sets_whose_order_is_lost_may_not(text):
    assert not may_matter(text)


def test_a_function_that_autograph_may_have_compiled_counts_unless_it_was_seen_to_run():
    text = "def step():\n    return list({1, 2})\n"
    assert may_matter(text, calls_a_function=True)
    assert not may_matter(text + "step()", calls_a_function=True)
