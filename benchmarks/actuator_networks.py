"""Measures what an actuator network on each of a Go1's twelve joints costs the walking task."""

import time

import numpy as np
import torch
import tyro
from scenes import rounded

import abreast as ab


class Lstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(2, 8, num_layers=2, batch_first=True)
        self.head = torch.nn.Linear(8, 1)

    def forward(self, x, state):
        x, state = self.lstm(x, state)
        return self.head(x), state


class AroundServo(torch.nn.Module):
    """Adds a little of an untrained network to a servo's torque, so that the robots stand alike in every row."""

    def __init__(self, network, history):
        super().__init__()
        self.network = network
        self.history = history

    def forward(self, x, *state):
        servo = 35.0 * x[..., :1] - 0.5 * x[..., self.history : self.history + 1]
        if not state:
            return servo + 0.01 * self.network(x)
        torque, following = self.network(x, *state)
        return servo + 0.01 * torque, following


def rate(env, steps=50):
    """Returns the control steps, summed over the worlds, in a second of processor time."""
    actions = np.zeros(env.action_space.shape, np.float32)
    env.reset(seed=0)
    start = time.process_time()
    for _ in range(steps):
        env.step(actions)
    return steps * env.num_envs / (time.process_time() - start)


def main(worlds: int = 512) -> None:
    """Print the best of five alternating runs of each, on one thread."""
    torch.manual_seed(0)
    nn = torch.nn
    mlp = nn.Sequential(nn.Linear(6, 32), nn.Softsign(), nn.Linear(32, 32), nn.Softsign(), nn.Linear(32, 1))
    task = ab.tasks.build("go1-walk")
    tasks = {
        "The model's servos": task,
        "An MLP with two hidden layers of 32": ab.tasks.with_actuator_network(
            task, AroundServo(mlp, 3), history=(0, 1, 2)
        ),
        "An LSTM with two layers of 8": ab.tasks.with_actuator_network(task, AroundServo(Lstm(), 1)),
    }
    envs = [ab.make(each, worlds, threads=1) for each in tasks.values()]
    print("| Torques from | Control steps/s |\n|---|---|")
    for name, best in zip(tasks, np.max([[rate(env) for env in envs] for _ in range(5)], axis=0), strict=True):
        print(f"| {name} | {rounded(best)} |")


if __name__ == "__main__":
    tyro.cli(main)
