"""What each rank runs, in learn/test_ranks.py."""

import os
import signal
import sys

import torch

import abreast as ab
from abreast.learn import LearnerSetup, PPOConfig, train
from abreast.learn.algorithms.ppo import PPO
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.ranks import join_ranks

CPU = torch.device("cpu")
SMALL = {"worlds": 16, "steps": 8, "hidden": (8,), "minibatches": 2}


def one_update(ranks):
    """On this rank's share of the worlds of one rollout."""
    config = PPOConfig(worlds=16, steps=40, minibatches=1, epochs=3, hidden=(8,))
    whole = PPO(LearnerSetup(ab.make("cartpole", 16), config, cpu=ab.kernel.Cpu(1)))
    rollout = RolloutBatch(*(own.chunk(ranks.count, 1)[ranks.number] for own in whole.collect(whole.policy, 40)))
    learner = PPO(LearnerSetup(ab.make("cartpole", 16 // ranks.count), config, cpu=ab.kernel.Cpu(2), ranks=ranks))
    learner.learn(rollout, 0.0)
    return learner._replicated_tensors()


if __name__ == "__main__":
    folder, ranks, first_try = sys.argv[1], join_ranks(CPU), os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    train._SAVE_SECONDS = 0.0
    if first_try:
        torch.save(one_update(ranks), f"{folder}/update{ranks.number}.pt")
        ab.train("cartpole", f"{folder}/sac", algo="sac", sac={"samples": 640, "worlds": 8, "warm_up": 2, "batch": 32})
        iterate = PPO.iterate
        PPO.iterate = lambda self, progress: (
            os.kill(os.getpid(), signal.SIGKILL) if ranks.number and progress > 0.5 else iterate(self, progress)
        )
    try:
        ab.train("cartpole", f"{folder}/alone", ppo=SMALL | {"samples": 512})
        sys.exit("A restart took over a run that this job had not begun.")
    except ab.AbreastError as error:
        assert "already holds a run" in str(error)
    try:
        ab.train("cartpole", f"{folder}/killed", ppo=SMALL | {"samples": 1280})
    except ab.AbreastError as error:
        sys.exit(f"error: {error}")
    ab.train("cartpole", f"{folder}/unbroken", ppo=SMALL | {"samples": 1280})
    ab.train("cartpole", f"{folder}/alone", resume=True, ppo={"samples": 512})
