import dataclasses

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import abreast as ab
from abreast.learn.algorithms.adam import flat_gradient
from abreast.learn.algorithms.loss_gradient import LossGradient
from abreast.learn.algorithms.ppo import generalised_advantages
from abreast.learn.algorithms.sac import quantile_loss
from abreast.learn.data.replay_buffer import ReplayBuffer, Transitions, n_step_transitions
from abreast.learn.data.rollouts import RolloutBatch
from abreast.learn.networks.network import Network, NetworkConfig
from abreast.learn.networks.policy import Policy
from abreast.learn.runs.checkpoints import Checkpoint
from abreast.learn.runs.run import Run
from abreast.tasks import GymnasiumTask, Reward

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("no_learning_curve")

PPO = {"samples": 30_000, "worlds": 64, "steps": 16, "hidden": (16, 16), "minibatches": 2}
SAC = {
    "samples": 12_000,
    "worlds": 32,
    "steps": 4,
    "hidden": (16, 16),
    "batch": 128,
    "discount": 0.8,
    "learning_rate": 5e-3,
    "value_updates": 4,
    "policy_updates": 2,
}


def assert_exports_itself(run, folder, rng):
    session, policy = onnxruntime.InferenceSession(ab.export(run, folder) / "policy.onnx"), run.policy()
    memory = {own.name: np.zeros((3, own.shape[1]), "f4") for own in session.get_inputs()[1:]}
    for observations in rng.normal(0, 0.1, (3, 3, run.interface["observation_size"])).astype("f4"):
        actions, *following = session.run(None, {"observations": observations} | memory)
        memory = dict(zip(memory, following, strict=True))
        np.testing.assert_allclose(actions, policy(observations).clip(-1, 1), atol=1e-4)


def test_asynchronous_ppo_solves_the_task_repeatably(reach, tmp_path):
    runs = [ab.train(reach, tmp_path / str(threads), algo="appo", ppo=PPO, threads=threads) for threads in (1, 2)]
    assert ab.evaluate(runs[0])["return"] > -3.0
    torch.testing.assert_close(*(run.latest().tensors for run in runs), rtol=0, atol=0)


def test_sac_solves_the_task_alike_in_turns_or_at_once_and_resumes(reach, tmp_path, rng):
    runs = [ab.train(reach, tmp_path / str(own), algo="sac", sac=SAC | {"concurrent": own}) for own in (True, False)]
    torch.testing.assert_close(*(run.latest().tensors for run in runs), rtol=0, atol=0)
    longer = ab.train(reach, runs[0].folder, resume=True, sac={"samples": 14_000})
    assert ab.evaluate(longer)["return"] > -3.0 and Run.open(longer.folder).algo == "sac"
    assert_exports_itself(longer, tmp_path / "export", rng)
    with pytest.raises(ab.AbreastError, match="takes sac settings, not ppo"):
        ab.train(reach, tmp_path / "never", algo="sac", ppo=PPO)


def test_v_trace_is_its_defining_sum(rng):
    rewards, values, weights = rng.normal(size=(7, 3)), rng.normal(size=(8, 3)), rng.random((7, 3))
    carries = 0.9 * (rng.random((7, 3)) > 0.2)
    errors = weights * (rewards + carries * values[1:] - values[:-1])
    expected = [sum((0.8 * carries[s:t] * weights[s:t]).prod(0) * errors[t] for t in range(s, 7)) for s in range(7)]
    ours = generalised_advantages(*map(torch.tensor, (rewards, values, carries == 0)), 0.9, 0.8, torch.tensor(weights))
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_n_step_transitions_stop_at_endings_and_skip_idle_steps(rng):
    rewards, kinds = rng.normal(size=(9, 4)), rng.choice(4, (9, 4), p=[0.7, 0.1, 0.1, 0.1])
    numbered = torch.arange(40.0).view(10, 4, 1)
    flags = (torch.tensor(kinds == kind) for kind in (1, 2, 3))
    ours = n_step_transitions(
        RolloutBatch(numbered, -numbered[:-1], numbered[:-1], None, torch.tensor(rewards), *flags, None), 3, 0.5
    )
    expected = []
    for first, world in np.argwhere(kinds != 3):
        last = next(k for k in range(first, 9) if kinds[k, world] or k in (first + 2, 8))
        total = sum(0.5 ** (k - first) * rewards[k, world] for k in range(first, last + 1))
        expected.append(
            [4 * first + world] * 2 + [total, 0.5 ** (last + 1 - first) * (kinds[last, world] != 1), -4 * last - world]
        )
    np.testing.assert_allclose(np.column_stack(ours), expected, atol=1e-6)


def test_replay_keeps_the_newest():
    replay = ReplayBuffer(10)
    for start in range(0, 21, 7):
        replay.add(Transitions(*[torch.arange(start, start + 7.0)] * 5))
    assert set(replay.sample(500, torch.Generator()).returns.tolist()) == set(range(11, 21))


@pytest.mark.parametrize("fuse", [False, True])
def test_the_quantile_loss_has_the_slope_of_the_published_one(fuse):
    generator = torch.Generator().manual_seed(0)
    critic = Network(NetworkConfig(3, 4, (8,)), generator, output_gain=2.0)
    inputs, targets = torch.randn(37, 3, generator=generator), torch.randn(37, 7, generator=generator)
    levels = torch.tensor([1, 3, 5, 7]) / 8
    errors = targets[:, None, :] - critic.outputs(inputs)[:, :, None]
    weights = (levels[:, None] - (errors < 0).float()).abs()
    published = (weights * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")).mean()
    gradient, _ = LossGradient(critic, quantile_loss, 1, fuse)(
        inputs, [targets, levels.repeat(37, 1)], ab.kernel.Cpu(1)
    )
    torch.testing.assert_close(gradient, flat_gradient(published, critic))


def test_unrolling_a_recurrent_policy_gives_what_it_did_step_by_step():
    generator = torch.Generator().manual_seed(0)
    policy = Policy(NetworkConfig(2 * 8 * 8 + 3, 2, (8,), (2, 8, 8), memory=5), generator)
    inputs, ended = torch.randn(6, 3, 131, generator=generator), torch.rand(6, 3, generator=generator) < 0.3
    memory = first = torch.randn(3, 5, generator=generator)
    outputs = []
    for own, end in zip(inputs, ended, strict=True):
        output, memory = policy.step(own, memory)
        outputs, memory = [*outputs, output], memory * ~end[:, None]
    torch.testing.assert_close(policy.unroll(inputs, first, ended), torch.stack(outputs))


def test_a_memory_recalls_what_was_seen_once(reach, tmp_path, rng):
    def choose(world):
        world.memory["cue"] = [world.random.uniform(-1, 1)]

    task = dataclasses.replace(
        reach, episode_seconds=0.32, observations={"cue": lambda w: w.memory["cue"][0] * (w.time == 0)}
    )
    recall = Reward(lambda w: abs(w.action[0] - w.memory["cue"][0]), -1.0)
    task = task.with_terms(memory={"cue": 1}, resets={"cue": choose}, rewards={"distance": recall})
    run = ab.train(task, tmp_path, ppo=PPO | {"memory": 8, "steps": 8, "discount": 0.5})
    assert ab.evaluate(run)["return"] > -0.6  # Without a memory, the best is -1.5.
    assert_exports_itself(run, tmp_path / "export", rng)
    policy = run.policy()
    first = policy([[0.5], [0.5]])
    again = policy([[0.5], [0.5]], [True, False])
    assert again[0] == first[0] and again[1] != first[1]


def test_an_image_policy_trains_and_exports(tmp_path, rng):
    run = ab.train("cartpole-pixels", tmp_path, ppo={"samples": 512, "worlds": 16, "steps": 16})
    assert run.interface["image_shape"] == [6, 16, 16] and "policy.encoder.layers.0.weight" in run.latest().tensors
    assert_exports_itself(run, tmp_path / "export", rng)

    # Format version 1 had another name for the encoder.
    tensors, history = run.latest()
    old_names = {name.replace(".encoder.", ".eyes."): tensor for name, tensor in tensors.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("abreast.learn.runs.checkpoints.FORMAT_VERSION", 1)
        run.save(Checkpoint(old_names, history))
    torch.testing.assert_close(run.latest().tensors, tensors)


def test_your_own_network_is_trained_and_needed_again(reach, tmp_path, rng):
    def network(inputs, outputs):
        return torch.nn.Sequential(torch.nn.Linear(inputs, 16), torch.nn.Tanh(), torch.nn.Linear(16, outputs))

    run = ab.train(dataclasses.replace(reach, network=network), tmp_path, ppo=PPO)
    assert ab.evaluate(run)["return"] > -3.0
    assert_exports_itself(run, tmp_path / "export", rng)
    with pytest.raises(ab.AbreastError, match="does not fit"):
        ab.evaluate(tmp_path, task=reach)
    with pytest.raises(ab.AbreastError, match=r"must take \(batch, 2\) to \(batch, 1\)"):
        ab.train(dataclasses.replace(reach, network=lambda n, m: torch.nn.Linear(n, 3)), tmp_path / "never")


def test_a_loss_that_is_not_finite_is_named_with_a_world(reach, tmp_path):
    huge = Reward(lambda w: ab.kernel.where(ab.kernel.index() == 5, 1e30, 0.0))
    with pytest.raises(ab.AbreastError, match=r"critic loss is not finite.*world 5's reward"):
        ab.train(reach.with_terms(rewards={"huge": huge}), tmp_path, ppo=PPO)


def test_a_gradient_that_is_not_finite_is_never_saved(reach, tmp_path):
    class Kinked(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) + (0 * self.bias).abs().sqrt()

    with pytest.raises(ab.AbreastError, match="critic gradient is not finite"):
        ab.train(dataclasses.replace(reach, network=Kinked), tmp_path, ppo=PPO | {"epochs": 1, "minibatches": 1})
    assert not Run.open(tmp_path).checkpoint_files()


class Echo(gymnasium.Env):
    """Each of three steps pays for naming the number that was shown."""

    observation_space = spaces.Dict(shown=spaces.Discrete(3, start=1), step=spaces.Box(0, 3))
    action_space = spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def show(self):
        self.shown = int(self.np_random.integers(1, 4))
        return {"shown": self.shown, "step": np.array([self.steps], "f4")}

    def step(self, action):
        reward, self.steps = float(action == self.shown), self.steps + 1
        return self.show(), reward, self.steps == 3, False, {}


@pytest.mark.parametrize(("mode", "algo"), list(zip(AutoresetMode, ["ppo", "appo", "sac"], strict=True)))
def test_the_learners_train_on_any_gymnasium_vector_environment(mode, algo, tmp_path):
    env = SyncVectorEnv([Echo] * 8, autoreset_mode=mode)
    own = (
        {"sac": SAC | {"samples": 2500, "worlds": 8}}
        if algo == "sac"
        else {"ppo": {"samples": 3000, "steps": 32, "epochs": 4}}
    )
    run = ab.train(env, tmp_path, algo=algo, **own)
    assert ab.evaluate(run) == {"return": 3.0, "episode_steps": 3.0}
    assert {record.get("episode/length", 3) for record in run.latest().history} == {3}
    observations, _ = env.reset(seed=1)
    np.testing.assert_array_equal(run.policy()(observations), observations["shown"])


def test_a_gymnasium_id_is_enough_to_resume_and_score_but_never_imports(tmp_path):
    ab.train("gymnasium:Pendulum-v1", tmp_path, ppo={"samples": 64, "worlds": 2, "steps": 32})
    run = ab.train("gymnasium:Pendulum-v1", tmp_path, resume=True, ppo={"samples": 128})
    assert len(run.latest().history) == 2 and ab.evaluate(tmp_path, episodes=2)["episode_steps"] == 200
    assert GymnasiumTask("Pendulum-v1").env_spec.in_action_space(np.array([[-3.0], [0.5]])).tolist() == [[-2], [1]]
    session, far = onnxruntime.InferenceSession(ab.export(run) / "policy.onnx"), np.float32(1e4 * np.eye(3))
    outputs, _ = run.network()(torch.tensor(far), None)
    np.testing.assert_allclose(session.run(None, {"observations": far})[0], outputs.detach(), rtol=1e-3)
    with pytest.raises(ab.AbreastError, match="names a module"):
        ab.train("gymnasium:this:Pendulum-v1", tmp_path / "never")


def test_a_foreign_observation_that_is_not_finite_is_named(tmp_path):
    env = gymnasium.make_vec("Pendulum-v1", 3)
    broken = gymnasium.wrappers.vector.TransformObservation(
        env, lambda seen: np.where(np.eye(3, k=-1) * [0, 1, 0], np.nan, seen)
    )
    with pytest.raises(ab.AbreastError, match="world 2 a non-finite observation, in column 1"):
        ab.train(broken, tmp_path)
