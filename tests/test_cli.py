"""The `abreast` command, driven through `main` as a user would type it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import abreast as ab
from abreast.cli import main
from abreast.model.robots.catalogue import find_robot


def test_go1_trains_resumes_and_is_scored(tmp_path, capsys):
    run, settings = str(tmp_path / "run"), tmp_path / "small.toml"
    settings.write_text("[config]\nepisode_seconds = 1.0\nweights.slip = -3\n[ppo]\nworlds = 32\nsamples = 9999\n")
    flags = ["--settings", str(settings), "--ppo.samples", "1000", "--config.weights.tilt", "-1"]
    assert main(["train", "go1-walk", "--out", run, *flags]) == 0
    stored = ab.Run.open(run)
    assert (stored.settings.samples, stored.settings.worlds) == (1000, 32)
    assert (stored.task_config["weights"]["tilt"], stored.task_config["weights"]["slip"]) == (-1, -3)
    assert main(["train", "go1-walk", "--out", run]) == 2
    assert "--resume" in capsys.readouterr().err
    assert main(["train", "go1-walk", "--out", run, "--resume", "--ppo.samples", "3000"]) == 0
    assert "velocity_error" in capsys.readouterr().out
    for engine in ("abreast", "mujoco"):
        assert main(["eval", run, "--json", "--episodes", "3", "--engine", engine]) == 0
        scores = json.loads(capsys.readouterr().out)
        assert {"return", "velocity_error", "yaw_error", "fall_rate"} <= set(scores)
        assert scores["episode_seconds"] == pytest.approx(1.0, abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean 'train'"),
        (["train", "go1walk"], "Did you mean 'go1-walk'"),
        (["demonstrate", "pandalift", "--config.actions", "tool"], "Did you mean 'panda-lift'"),
        (["train", "--config.wind", "1", "drone-hovr"], "no argument names a known task"),
        (["train", "cartpole", "--algo", "poo"], "Did you mean 'ppo'"),
        (["train", "go1-walk", "--resume"], "needs --out"),
        (["eval", "no-such-\x1b[31mrun"], r"no-such-\x1b[31mrun is not a run"),
    ],
)
def test_mistakes_exit_with_status_2(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


OWN_DEFAULTS = """
import dataclasses, abreast as ab
def task():
    print("built")
    return dataclasses.replace(ab.tasks.build("cartpole"), ppo={"minibatches": 1, "epochs": 77})
"""


def test_a_task_is_built_once_and_flags_are_checked_against_its_own_defaults(tmp_path, capsys):
    (file := tmp_path / "pole.py").write_text(OWN_DEFAULTS)
    few = ["--ppo.worlds", "1", "--ppo.steps", "2", "--ppo.samples", "2", "--ppo.epochs", "1"]  # for one minibatch
    assert main(["train", "--out", str(tmp_path / "run"), str(file), *few]) == 0
    assert capsys.readouterr().out.split().count("built") == 1
    with pytest.raises(SystemExit):
        main(["train", str(file), "--help"])
    assert "77" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ppo = 3", "must be a table"),
        ("[pop]", "Did you mean 'ppo'"),
        ("[ppo]\nworld = 3", "Did you mean 'ppo.worlds'"),
        ("[config]\nreach = 1", "takes no settings"),
    ],
)
def test_mistakes_in_a_file_of_settings_are_named(text, message, tmp_path, capsys):
    (file := tmp_path / "settings.toml").write_text(text)
    assert main(["train", "cartpole", "--out", str(tmp_path / "run"), "--settings", str(file)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "demonstrate"), (["-h"], "List the tasks."), (["--version"], f"abreast {ab.__version__}")],
)
def test_help_and_the_version_exit_with_status_0(arguments, expected, capsys):
    assert main(arguments) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cartpole", {"config": None, "ppo": None, "sac": None, "resume": False}),
        ("--ppo.samples 5 --seed 2 cartpole", {"ppo": {"samples": 5}, "seed": 2}),
        ("--out cartpole drone-hover --config.wind 1", {"config": {"wind": 1.0}}),
        ("walk --robot=a1 --config.weights.tilt -1", {"config": {"robot": "a1", "weights": {"tilt": -1.0}}}),
        ("panda-lift --config.x -0.1 0.25 --algo grpo", {"config": {"x": (-0.1, 0.25)}, "algo": "grpo"}),
        ("gymnasium:Pendulum-v1 --sac.no-concurrent", {"sac": {"concurrent": False}, "ppo": None}),
    ],
)
def test_training_gets_only_the_settings_that_flags_give(line, expected, monkeypatch):
    given = {}
    monkeypatch.setattr("abreast.cli.train.train", lambda *_, **options: given.update(options))
    assert main(["train", *line.split()]) == 0
    assert {name: given[name] for name in expected} == expected


def test_tasks_are_listed(capsys):
    assert main(["tasks"]) == 0
    assert "go1-walk" in capsys.readouterr().out


def test_without_pytorch_simulation_works_and_training_names_the_extra(tmp_path):
    code = f"""
import sys

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoTorch())
import abreast as ab
from abreast.cli import main
ab.Sim(ab.load("hopper")).step()
raise SystemExit(main(["train", "cartpole", "--out", {str(tmp_path / "run")!r}]))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 2 and "'learn' extra" in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_task_in_the_users_file_trains_but_a_run_never_imports_it(tmp_path, capsys):
    file, run = str(Path(__file__).parents[1] / "examples/03_own_task.py"), str(tmp_path / "run")
    learner = ["--ppo.samples", "300000", "--ppo.worlds", "256", "--ppo.hidden", "32", "32"]
    assert main(["train", file, "--out", run, "--config.reach", "0.1", *learner]) == 0
    assert main(["train", file, "--out", run, "--resume", "--ppo.samples", "400000"]) == 0
    assert main(["eval", run]) == 2
    assert f"--task {file}" in capsys.readouterr().err
    assert main(["eval", run, "--task", file, "--json"]) == 0
    assert (distance := json.loads(capsys.readouterr().out)["distance"]) < 0.07  # Standing still scores 0.17.
    assert main(["eval", run, f"--task={file}", "--json", "--config.reach", "0.2"]) == 0
    assert json.loads(capsys.readouterr().out)["distance"] > distance
    stored = json.loads((tmp_path / "run/run.json").read_text())
    assert stored["task_config"] == {"reach": 0.1}
    (tmp_path / "run/run.json").write_text(json.dumps(stored | {"task": file, "task_origin": "abreast"}))
    assert main(["eval", run]) == 2


@pytest.mark.thorough
def test_walk_shows_what_it_derived_and_notices_a_changed_robot(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dog.urdf").write_text(re.sub(r"<visual>.*?</visual>", "", find_robot("a1").path.read_text(), flags=re.DOTALL))
    small = ["--out", "run", "--ppo.worlds", "16", "--config.episode-seconds", "0.1", "--config.no-self-collision"]
    assert main(["train", "walk", "--robot", "dog.urdf", *small, "--ppo.samples", "1"]) == 0
    assert "--config.feet FR_foot FL_foot RR_foot RL_foot" in capsys.readouterr().out
    assert main(["train", "walk", "--robot=dog.urdf", *small, "--resume", "--ppo.samples", "500"]) == 0
    assert not capsys.readouterr().err
    Path("dog.urdf").write_text(Path("dog.urdf").read_text().replace('<mass value="0.06"', '<mass value="0.07"'))
    monkeypatch.chdir("run")
    assert main(["export", "."]) == 0
    assert "has changed since" in capsys.readouterr().err


def test_inspect_lists_the_robot_and_its_troubles(urdfs, capsys):
    mesh = '<collision><geometry><mesh filename="big.obj"/></geometry></collision>'
    path = urdfs.arm(joint='<limit lower="10" upper="90" effort="5"/>', link=mesh)
    (path.parent / "big.obj").write_text("v 0 0 0\nv 300 0 0\nv 0 300 0\nf 1 2 3\n")
    path.write_text(path.read_text().replace('"arm"', '"a&#x9b;2J&#10;[red]m"'))
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    for expected in (
        r"a\x9b2J\n[red]m (j)",
        "10 to 90",
        "no positive velocity",
        "degrees",
        "outside their range",
        "millimetres",
        "has no mass",
    ):
        assert expected in text
    assert "\x9b" not in text
    assert main(["inspect", "go1"]) == 0
    assert re.search(r"FR_hip_joint +35 .*accelerometer.*ab.Sim takes this model", capsys.readouterr().out, re.DOTALL)
