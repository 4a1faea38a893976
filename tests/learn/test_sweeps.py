"""`ab.sweep` and `abreast sweep`."""

import csv
import statistics

import pytest

import abreast as ab
from abreast.cli import main
from abreast.cli.sweep import _parse_values
from abreast.learn.runs.sweep_report import Trial

pytestmark = pytest.mark.usefixtures("no_learning_curve")
TINY = {"worlds": 8, "steps": 4, "samples": 64, "minibatches": 2, "hidden": (8,)}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_sweep_scores_each_run_and_keeps_finished_ones(reach, tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.learn.runs.sweep_report._plot", lambda _: b"")
    arguments = {"vary": {"ppo.epochs": [1, 3]}, "ppo": TINY, "episodes": 4, "threads": 1}
    ab.sweep(reach, tmp_path, seeds=[0], **arguments)
    iterations = []
    result = ab.sweep(reach, tmp_path, seeds=[0, 5], progress=lambda *_: iterations.append(1), **arguments)
    assert len(iterations) == 4 and len(rows(tmp_path / "runs.csv")) == 4
    for row in rows(tmp_path / "summary.csv"):
        runs = [ab.Run.open(tmp_path / f"ppo.epochs={row['ppo.epochs']}/seed-{seed}", reach) for seed in (0, 5)]
        assert [(run.seed, run.settings.epochs) for run in runs] == [(seed, int(row["ppo.epochs"])) for seed in (0, 5)]
        returns = [ab.evaluate(run, episodes=4, threads=1)["return"] for run in runs]
        assert float(row["return"]) == pytest.approx(statistics.mean(returns))
        assert float(row["return_std"]) == pytest.approx(statistics.stdev(returns))
    assert result.summary()[0]["return"] >= result.summary()[1]["return"] and "±" in str(result)
    with pytest.raises(ab.AbreastError, match="other settings"):
        ab.sweep(reach, tmp_path, **arguments | {"ppo": TINY | {"clip": 0.1}})


@pytest.mark.thorough
def test_the_command_compares_algorithms_and_outlives_a_failure(tmp_path, capsys):
    flags = "--seeds 0 --episodes 2 --threads 1 --ppo.samples 512 --ppo.worlds 8 --sac.samples 512"
    varied = "--vary algo=ppo,sac --vary ppo.learning-rate=1e-3,1e30"
    assert main(["sweep", "cartpole", "--out", str(tmp_path), *flags.split(), *varied.split()]) == 2
    assert "1 of 3 runs failed" in capsys.readouterr().err
    assert [(row["algo"], "not finite" in row["error"]) for row in rows(tmp_path / "runs.csv")] == [
        ("ppo", False),
        ("ppo", True),
        ("sac", False),
    ]
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.thorough
def test_values_stay_text_in_tables_and_plots(tmp_path):
    ab.Sweep(tmp_path, (Trial({"config.name": "=1+$\\x$"}, 0, tmp_path, {}, [], "failed"),)).write()
    assert rows(tmp_path / "summary.csv") == [{"config.name": "'=1+$\\x$", "seeds": "0", "failed": "1"}]


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("ppo.learning-rate=1e-3,2", ("ppo.learning_rate", [0.001, 2])),
        ("ppo.hidden=[8],[8, 8]", ("ppo.hidden", [[8], [8, 8]])),
        ("config.robot=a/b.xml,go1", ("config.robot", ["a/b.xml", "go1"])),
        ("privileged=true,false", ("privileged", [True, False])),
    ],
)
def test_values_are_parsed(text, parsed):
    assert _parse_values(text) == parsed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {"ppo.epoch": [1]}}, "Did you mean 'ppo.epochs'"),
        ({"vary": {"ppo.epochs": [1, 0]}}, "With ppo.epochs=0"),
        ({"vary": {"epochs": [1]}}, "setting to vary"),
        ({"vary": {"ppo.epochs": 2}}, "list of values"),
        ({"vary": {"algo": ["ppo"], "sac.batch": [8]}}, "None of the sweep's algorithms"),
        ({"vary": {"ppo.epochs": range(1, 10**12)}}, "at most 1,000 runs"),
        ({"seeds": []}, "list of values"),
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"videos": 1}, "record=ab.record"),
    ],
)
def test_mistakes_are_refused_before_any_run(reach, tmp_path, arguments, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.sweep(reach, tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
