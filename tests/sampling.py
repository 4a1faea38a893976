"""Which cases of a costly test `make test` runs. `make test-all` runs the rest too."""

import pytest


def only(chosen, cases):
    return [pytest.param(case, marks=[] if case in chosen else [pytest.mark.thorough]) for case in cases]


def a_few(cases, every):
    return [pytest.param(case, marks=[pytest.mark.thorough] if k % every else []) for k, case in enumerate(cases)]
