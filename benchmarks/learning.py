"""Measures the samples per second of a whole training run, beside rsl_rl on an environment that costs nothing."""

import contextlib
import io
import tempfile
import time

import torch
import tyro
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from scenes import command_seconds, rounded
from tensordict import TensorDict

import abreast as ab
from abreast.learn import LearnerSetup, PPOConfig
from abreast.learn.algorithms.ppo import PPO


class FreeEnv(VecEnv):
    """An environment for rsl_rl that has the spaces of `like`, and returns the same arrays at every step."""

    def __init__(self, like):
        self.num_envs = like.num_envs
        (self.num_actions,) = like.single_action_space.shape
        self.max_episode_length = 1000
        self.device = "cpu"
        self.cfg = {}
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        spaces = {"actor": like.single_observation_space, "critic": like.single_critic_space}
        observations = {name: torch.randn(self.num_envs, *space.shape) for name, space in spaces.items()}
        self._observations = TensorDict(observations, batch_size=[self.num_envs])
        self._rewards = torch.randn(self.num_envs)
        self._dones = torch.zeros(self.num_envs, dtype=torch.bool)

    def get_observations(self):
        return self._observations

    def step(self, actions):
        return self._observations, self._rewards, self._dones, {"time_outs": self._dones}


def rsl_rl_rate(config, threads, iterations=8):
    """Returns the samples per second of rsl_rl's PPO on a free environment, with the sizes in `config`."""
    torch.set_num_threads(threads)
    network = {"class_name": "MLPModel", "hidden_dims": config.hidden, "activation": "elu", "obs_normalization": True}
    settings = {
        "num_steps_per_env": config.steps,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["actor"], "critic": ["critic"]},
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": config.epochs,
            "num_mini_batches": config.minibatches,
        },
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(FreeEnv(ab.make("go1-walk", config.worlds)), settings)
        runner.learn(2)
        start = time.perf_counter()
        runner.learn(iterations)
    return iterations * config.worlds * config.steps / (time.perf_counter() - start)


class FreeWorlds:
    """An environment for abreast's learner that repeats the results of one reset and one step of `env`."""

    def __init__(self, env):
        self._reset_result = env.reset(seed=0)
        self._step_result = env.step(env.action_space.sample())
        self.env_spec = env.env_spec
        self.device = env.device
        self.num_envs = env.num_envs

    def reset(self, **_):
        return self._reset_result

    observe = reset

    def step(self, actions):
        return self._step_result


def abreast_rate(config, threads, iterations=12):
    """Returns the samples per second of abreast's PPO on a free environment."""
    torch.set_num_threads(1)
    learner = PPO(LearnerSetup(FreeWorlds(ab.make("go1-walk", config.worlds)), config, cpu=ab.kernel.Cpu(threads)))
    learner.iterate(0.0)
    start = time.perf_counter()
    for _ in range(iterations):
        learner.iterate(0.0)
    return iterations * config.worlds * config.steps / (time.perf_counter() - start)


def main(seeds: tuple[int, ...] = (0, 1, 2), threads: int = 2) -> None:
    """Train go1-walk from each seed. Each run compiles from an empty cache, and its time includes that."""
    config = PPOConfig(**ab.tasks.build("go1-walk").ppo)
    rates = [(abreast_rate(config, threads), rsl_rl_rate(config, threads)) for _ in range(2)]
    ours, theirs = map(max, zip(*rates, strict=True))
    comparison = f"{rounded(ours)} samples/s, and rsl_rl {rounded(theirs)}: {ours / theirs:.2f}×"
    print(f"On a free environment: {comparison}.\n", flush=True)
    print("| Seed | Seconds | Samples/s | rsl_rl | Ratio | Engine | m/s error | rad/s error | Falls | Foot lift |")
    print("|---" * 10 + "|")
    for seed in seeds:
        before = rsl_rl_rate(config, threads)  # rsl_rl is timed on both sides of the run, as the machine's load drifts.
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["train", "go1-walk", f"--out={folder}/run", f"--seed={seed}", f"--threads={threads}"]
            seconds = command_seconds(arguments, folder)
            ours = config.iterations * config.worlds * config.steps / seconds
            theirs = (before + rsl_rl_rate(config, threads)) / 2
            speed = f"| {seed} | {seconds:.0f} | {rounded(ours)} | {rounded(theirs)} | {ours / theirs:.2f}× "
            for engine in ("abreast", "mujoco"):
                score = ab.evaluate(f"{folder}/run", engine=engine)
                errors = f"{score['velocity_error']:.3f} | {score['yaw_error']:.3f}"
                gait = f"{score['fall_rate']:.1%} | {100 * score['foot_lift']:.1f} cm"
                print(f"{speed}| {engine} | {errors} | {gait} |", flush=True)
                speed = "| " * 5


if __name__ == "__main__":
    tyro.cli(main)
