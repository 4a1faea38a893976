"""A task on a physics that is no rigid body: a grid world with integer state and discrete actions, which PPO solves."""

import numpy as np
from gymnasium.spaces import Discrete

import abreast as ab
from abreast import kernel as K
from abreast.tasks import Reward, Task

MAZE = [
    "#######",
    "#S#...#",
    "#.#.#.#",
    "#...#G#",
    "#######",
]
CELLS = np.array([list(row) for row in MAZE])
START, GOAL = (1, 1), (3, 5)
SHORTEST_PATH = 10  # down 2, right 2, up 2, right 2, down 2


class Walker(ab.Physics):
    """A walker on a grid, who moves by `ctrl` cells at each step."""

    ctrl_names = ("down", "right")

    def __init__(self):
        self.fields = {"cell": ab.Field((2,), "int32")}

    def step(self, world):
        world.cell += world.ctrl.astype(K.int32)


def move_unless_blocked(world):
    move = world.data["moves"][world.action[0]]
    row, column = world.cell + move
    return K.where(world.data["walls"][row, column], 0, move)


def start(world):
    starts = world.data["starts"]
    world.cell = starts[world.random.integer(starts.shape[0])]


def position(world):
    """Return the row and the column, each as a one-hot vector."""
    return [world.cell[axis] == np.arange(length) for axis, length in enumerate(CELLS.shape)]


task = Task(
    name="maze",
    model=Walker(),
    data={
        "walls": CELLS == "#",
        "starts": np.argwhere(np.isin(CELLS, ["S", "."])),
        "moves": [(-1, 0), (1, 0), (0, -1), (0, 1)],
    },
    action_space=Discrete(4),
    action=move_unless_blocked,
    resets={"start": start},
    observations={"position": position},
    rewards={"time": Reward(lambda world: 1.0, -0.1)},
    terminations={"goal": lambda world: np.all(world.cell == GOAL)},
    episode_seconds=30,  # A step of this physics lasts one second.
    recipe=ab.Recipe({"ppo": {"samples": 150_000, "worlds": 256, "steps": 16, "hidden": (32,), "learning_rate": 0.01}}),
)


def moves_to_goal(env, policy):
    """Return the number of moves that the policy takes in the first world's next episode."""
    observations, _ = env.reset(seed=0)
    for moves in range(1, task.episode_steps):
        observations, _, terminated, _, _ = env.step(policy(observations))
        if terminated[0]:
            return moves
    return None


if __name__ == "__main__":
    policy = ab.train(task, "runs/maze", seed=0).policy()

    # Training started anywhere. Data can be replaced, with another length too, and nothing is compiled again.
    env = ab.make(task, worlds=1)
    env.data["starts"] = [START]
    moves = moves_to_goal(env, policy)
    print(f"PPO's policy reaches the goal in {moves} moves")
    assert moves == SHORTEST_PATH
