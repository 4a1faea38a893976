"""One job of two real processes on loopback, of which one is killed on the way."""

import os
import subprocess
import sys

import numpy as np
import pytest
import ranked
import torch

import abreast as ab
from abreast.learn.ranks import Ranks
from abreast.learn.runs.run import Run


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    ab.train("cartpole", folder / "alone", ppo=ranked.SMALL | {"samples": 256})
    options = (
        "--nproc-per-node=2 --max-restarts=1 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    )
    command = [sys.executable, "-m", "torch.distributed.run", *options.split(), ranked.__file__, str(folder)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
    return folder, done.stderr


def test_an_update_on_two_ranks_is_the_update_on_one(job):
    first, second = (torch.load(job[0] / f"update{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, ranked.one_update(Ranks()), rtol=1e-4, atol=2e-6)


def test_a_killed_rank_is_reported_and_the_restart_has_the_unbroken_bits(job):
    folder, errors = job
    assert "error: Rank 0 of 2 has lost another" in errors
    killed, unbroken = (Run.open(folder / name).latest().tensors for name in ("killed", "unbroken"))
    torch.testing.assert_close(killed, unbroken, rtol=0, atol=0)
    assert (killed["rank0.env.qpos"] != killed["rank1.env.qpos"]).all()


def test_a_run_goes_from_one_rank_to_two_and_back(job):
    assert (Run.open(job[0] / "alone").latest().tensors["rank1.env.tick"].numpy() >= 33).all()
    run = ab.train("cartpole", job[0] / "alone", resume=True, ppo={"samples": 640})
    assert len(run.latest().history) == 5
    np.testing.assert_array_equal(run.latest().tensors["rank0.env.tick"].numpy(), [41] * 16)


def test_sac_runs_on_two_ranks(job):
    assert Run.open(job[0] / "sac").latest().history[-1]["loss/critic"] > 0
