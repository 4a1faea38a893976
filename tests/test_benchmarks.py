"""Tests the command that rewrites the performance page, and that the benchmarks import. Nothing here is timed."""

import importlib
import os
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("all")


def test_the_page_names_every_benchmark(runner):
    named = {shlex.split(command)[0] for command in runner.blocks(runner.PAGE.read_text())} - {"machine"}
    others = {"all.py", "chart.py", "scenes.py", "menagerie.py"}
    assert named == {path.name for path in BENCHMARKS.glob("*.py")} - others


@pytest.mark.parametrize("name", sorted(path.stem for path in BENCHMARKS.glob("*.py")))
def test_a_benchmark_imports(name, monkeypatch):
    """This fails when a name that a benchmark imports is moved. Peers that the tests do not need are replaced."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Some benchmarks set variables for their peers.
    for peer in ("embreex", "envpool", "ompl"):
        monkeypatch.setitem(sys.modules, peer, mock.Mock())
    runpy.run_path(str(BENCHMARKS / f"{name}.py"))


def test_a_failed_benchmark_keeps_its_table_and_the_others_go_on(runner, tmp_path, monkeypatch):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/bad.py").write_text("print('half'); raise SystemExit(1)")
    (tmp_path / "benchmarks/rays.py").write_text("import sys; print('| 200 primitives | 2.5× |', sys.argv[1])")
    blocks = {"machine": runner.hardware(), "bad.py": "old", "rays.py 'a \\1'": "old", "other.py": "old"}
    page = tmp_path / "page.md"
    page.write_text("".join(f"Method.\n<!-- {name} -->\n{text}\n<!-- end -->\n" for name, text in blocks.items()))
    for name, path in {"ROOT": tmp_path, "PAGE": page, "CHART": tmp_path / "chart.png"}.items():
        monkeypatch.setattr(runner, name, path)
    with pytest.raises(SystemExit, match=r"These failed.*bad\.py"):
        runner.main(("bad", "rays"))
    assert list(runner.blocks(page.read_text()).values())[1:] == ["old", "| 200 primitives | 2.5× | a \\1", "old"]
    assert page.read_text().count("Method.") == 4
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")

    # A table that is measured on another machine than the page's is marked, in the page and in the chart.
    page.write_text(page.read_text().replace(runner.hardware(), "Another."))
    runner.main(("rays",))
    tables = runner.blocks(page.read_text())
    assert tables["machine"] == "Another."
    assert tables["rays.py 'a \\1'"].endswith(f"machine: {runner.hardware()}")
    chart = importlib.import_module("chart")
    assert chart.ratios_of(tables, chart.BARS["Rays"]) == {"200 primitives · MuJoCo *": 2.5}
