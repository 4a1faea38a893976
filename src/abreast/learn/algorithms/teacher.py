"""A trained policy that watches another's worlds, and says what it would have done."""

import numpy as np
import torch
from torch import Tensor

import abreast.kernel as K
from abreast.env.adapters.factory import EnvFactory
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.runs.columns import critic_frames, find_columns, policy_frames, repeated_present
from abreast.learn.runs.run import Run


class Teacher:
    """It finds its terms by name among the critic's, and keeps its own history of them, as privileged terms have none.

    Attributes:
        state: what it carries from one rollout to the next, with a row for each world.
    """

    def __init__(self, run: Run, factory: EnvFactory, worlds: int, device: torch.device) -> None:
        self.policy = run.network(factory.recipe.network).to(device)
        frames = policy_frames(run.interface)
        available = repeated_present(critic_frames(factory), run.interface.get("history", 1))
        present = find_columns(frames, available, f"The teacher in {run.folder}")
        newer = np.arange(len(present))  # for each input, the one that held its value a step ago
        for columns in frames.values():
            newer[columns[1:]] = columns[:-1]
        self._present = torch.from_numpy(present).to(device)
        self._newer = torch.from_numpy(newer).to(device)
        self._is_present = torch.from_numpy(newer == np.arange(len(newer))).to(device)
        self.state = {
            "teacher_inputs": torch.zeros(worlds, len(present), device=device),
            "teacher_memories": torch.zeros(worlds, self.policy.config.memory, device=device),
            "teacher_starting": torch.ones(worlds, 1, dtype=torch.bool, device=device),
        }

    @torch.no_grad()
    def actions(self, rollout: RolloutBatch, cpu: K.Cpu) -> Tensor:
        """Return its flat action for each step of a rollout, which must follow the one before."""
        inputs, memories, starting = self.state.values()
        steps = []
        for observations, ended in zip(rollout.observations[:-1], rollout.ended, strict=True):
            # At an episode's start there is no past, so the present fills every step of the history.
            inputs.copy_(observations[:, self._present].where(self._is_present | starting, inputs[:, self._newer]))
            outputs, next_memories = self.policy(inputs, memories * ~starting, cpu)
            memories.copy_(next_memories)
            starting.copy_(ended[:, None])
            steps.append(self.policy.distribution(outputs).mode())
        return torch.stack(steps)
