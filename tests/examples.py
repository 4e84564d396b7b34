"""Runs the example in a docstring."""

import doctest
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_example(function, **names):
    """An example starts in the project's folder, and knows only these names."""
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__qualname__, None, 0)
    with chdir(ROOT):
        failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted, "it has no example"
    assert not failed
