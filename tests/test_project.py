"""The layers hold, and the examples and the manual's code run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["kernel", "geometry", "model", "rendering", "control", "sim", "plan", "env", "tasks", "learn", "view", "cli"]


def test_each_layer_imports_only_earlier_ones():
    for path in (ROOT / "src/abreast").glob("*/**/*.py"):
        imported = set(re.findall(r"^\s*(?:from|import) abreast(?:\.| import )(\w+)", path.read_text(), re.MULTILINE))
        assert not imported & set(LAYERS[LAYERS.index(path.relative_to(ROOT).parts[2]) + 1 :]), path


def test_the_public_names_and_flags_are_those_in_the_reference():
    import interface  # It imports rsl_rl and Stable-Baselines3, which a run of other tests must not need.

    assert interface.page() == interface.PAGE.read_text(), "Names may only be added. Run python tests/interface.py."


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], (page, anchor)


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if "```python" in page.read_text()],
    ids=lambda page: page.name,
)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    exec(compile("\n".join(blocks), page.name, "exec"), {})


# Each compiles a second robot or scene for calls that a page of the manual, or another example, already makes.
REPEATS = ("09_sensors", "10_move", "14_mpc_hand", "15_pack")


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.thorough] * (path.stem in REPEATS))
        for path in sorted(ROOT.glob("examples/*.py"))
        if "export" not in path.name
    ],
)
def test_the_examples_run(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
