import json
import subprocess
import sys

import pytest

from abreast.cli import main


def test_go1_trains_resumes_and_is_scored(tmp_path, capsys):
    run, settings = str(tmp_path / "run"), tmp_path / "small.toml"
    settings.write_text("[config]\nepisode_seconds = 0.3\n[ppo]\nworlds = 32\nsamples = 9999\n")
    assert (
        main(
            [
                "train",
                "go1-walk",
                "--out",
                run,
                "--settings",
                str(settings),
                "--ppo.samples",
                "1000",
                "--config.weights.tilt",
                "-1",
            ]
        )
        == 0
    )
    stored = json.loads((tmp_path / "run/run.json").read_text())
    assert (stored["ppo"]["samples"], stored["ppo"]["worlds"], stored["task_config"]["weights"]["tilt"]) == (
        1000,
        32,
        -1,
    )
    assert main(["train", "go1-walk", "--out", run]) == 2
    assert "--resume" in capsys.readouterr().err
    assert main(["train", "go1-walk", "--out", run, "--resume", "--ppo.samples", "3000"]) == 0
    assert "velocity_error" in capsys.readouterr().out
    for engine in ("abreast", "mujoco"):
        assert main(["eval", run, "--json", "--episodes", "3", "--engine", engine]) == 0
        scores = json.loads(capsys.readouterr().out)
        assert {"return", "velocity_error", "yaw_error", "fall_rate"} <= set(scores)
        assert scores["episode_seconds"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean 'train'"),
        (["train", "go1walk"], "Did you mean 'go1-walk'"),
        (["train", "go1-walk", "--resume"], "needs --out"),
        (["eval", "no/such/\x1b[31mrun"], r"no/such/\x1b[31mrun is not a run"),
    ],
)
def test_mistakes_exit_with_status_2(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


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
raise SystemExit(main(["train", "go1-walk", "--out", {str(tmp_path / "run")!r}]))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 2 and "'learn' extra" in result.stderr
    assert not (tmp_path / "run").exists()
