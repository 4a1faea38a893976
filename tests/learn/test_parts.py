import copy
import dataclasses
import functools

import numpy as np
import pytest
import torch

import abreast as ab
from abreast import kernel as K
from abreast.learn import LearnerSetup, PPOConfig
from abreast.learn.algorithms.adam import Adam
from abreast.learn.algorithms.loss_gradient import LossGradient
from abreast.learn.algorithms.ppo import PPO, actor_loss, critic_loss, generalised_advantages
from abreast.learn.networks.layers import MLP
from abreast.learn.networks.network import Network, NetworkConfig
from abreast.learn.networks.normaliser import Normaliser
from abreast.learn.networks.policy import Policy


@pytest.mark.parametrize(
    ("lanes", "widths", "count"),
    [(16, [47, 128, 128, 12], 601), (8, [5, 37, 1], 7), (4, [3, 21, 8, 30, 2], 260), (16, [4, 3], 1)],
)
def test_fused_passes_match_autograd(lanes, widths, count):
    generator = torch.Generator().manual_seed(0)
    network = MLP(widths, 1.0, generator)
    for layer in network.layers:
        layer.data[-1].normal_(generator=generator)
    inputs, slopes = (
        5 * torch.randn(count, widths[0], generator=generator),
        torch.randn(count, widths[-1], generator=generator),
    )

    def results(cpu):
        outputs = network(inputs.requires_grad_(), cpu)
        return [outputs, *torch.autograd.grad(outputs, [inputs, *network.parameters()], slopes / count)]

    fused = results(K.Cpu(1, lanes))
    torch.testing.assert_close(fused, results(None), rtol=1e-4, atol=2e-5)
    torch.testing.assert_close(fused, results(K.Cpu(3, lanes)), rtol=0, atol=0)


@pytest.mark.parametrize(("lanes", "hidden", "actions"), [(16, (40, 21), 12), (8, (), 1), (4, (7,), 5)])
def test_the_traced_actor_loss_matches_pytorchs_distributions(lanes, hidden, actions):
    generator = torch.Generator().manual_seed(0)
    policy = Policy(NetworkConfig(19, actions, hidden), generator)
    policy.log_std.data.uniform_(-1.0, 0.0, generator=generator)
    objective = LossGradient(policy, functools.partial(actor_loss, policy.distribution_config), statistics=2)
    for count in (601, 7, 1, 600, 259):  # A batch must find nothing left of the one before.
        inputs, advantages = torch.randn(count, 19, generator=generator), torch.randn(count, generator=generator)
        old_means, noise = torch.randn(2, count, actions, generator=generator)
        old = torch.distributions.Normal(0.1 * old_means, policy.log_std.detach().exp())
        new, taken = torch.distributions.Normal(policy.outputs(inputs), policy.log_std.exp()), old.mean + 0.5 * noise
        ratios = (new.log_prob(taken) - old.log_prob(taken)).sum(1).exp()
        surrogate = -torch.minimum(ratios * advantages, ratios.clamp(0.9, 1.1) * advantages).mean()
        slopes = torch.autograd.grad(surrogate - 0.01 * new.entropy().sum(1).mean(), list(policy.parameters()))
        divergence = torch.distributions.kl_divergence(old, new).sum(1).mean()
        expected = torch.cat([own.flatten() for own in slopes]), torch.stack([surrogate, divergence])

        given = (
            taken,
            old.mean,
            policy.distribution(old.mean).unnormalised_log_prob(taken).detach(),
            advantages,
            0.1,
            0.01,
        )
        torch.testing.assert_close(objective(inputs, given, K.Cpu(2, lanes)), expected, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(
            objective.from_outputs(policy.outputs(inputs), given), expected, rtol=1e-4, atol=1e-5
        )


def test_the_traced_critic_loss_is_the_mean_squared_error_on_any_threads():
    generator = torch.Generator().manual_seed(0)
    critic = Network(NetworkConfig(5, 1, (33,)), generator)
    inputs, returns = torch.randn(777, 5, generator=generator), torch.randn(777, generator=generator)
    loss = torch.nn.functional.mse_loss(critic.outputs(inputs)[:, 0], returns)
    expected = torch.cat([own.flatten() for own in torch.autograd.grad(loss, list(critic.parameters()))]), loss[None]
    one, three = (LossGradient(critic, critic_loss, statistics=1)(inputs, [returns], K.Cpu(own)) for own in (1, 3))
    torch.testing.assert_close(one, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(one, three, rtol=0, atol=0)


def test_adam_matches_pytorchs():
    generator = torch.Generator().manual_seed(0)
    ours = MLP([3, 8, 2], 1.0, generator)
    theirs, adam = copy.deepcopy(ours), Adam(ours)
    reference = torch.optim.Adam(theirs.parameters(), 0.01)
    for scale in (0.01, 5.0, 1.0, 0.1):
        inputs = torch.randn(9, 3, generator=generator)
        adam.step(scale * ours(inputs).square().mean(), torch.tensor(0.01), max_norm=0.5)
        reference.zero_grad()
        (scale * theirs(inputs).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_normaliser_has_the_moments_of_all_it_saw(rng):
    batches = [rng.normal(mean, 2, (count, 3)).astype(np.float32) for mean, count in ((1, 50), (-4, 7), (9, 200))]
    normaliser, whole = Normaliser(3), np.concatenate(batches)
    for batch in batches:
        normaliser.update(torch.from_numpy(batch))
    np.testing.assert_allclose([normaliser.mean, normaliser.variance], [whole.mean(0), whole.var(0)], rtol=1e-5)


def test_advantages_are_discounted_sums_within_an_episode(rng):
    rewards, values, ended = rng.normal(size=(9, 5)), rng.normal(size=(10, 5)), rng.random((9, 5)) < 0.25
    expected = np.zeros((9, 5))
    for start, world in np.ndindex(9, 5):
        for step in range(start, 9):
            following = 0 if ended[step, world] else values[step + 1, world]
            expected[start, world] += (0.9 * 0.8) ** (step - start) * (
                rewards[step, world] + 0.9 * following - values[step, world]
            )
            if ended[step, world]:
                break
    np.testing.assert_allclose(
        generalised_advantages(*map(torch.tensor, (rewards, values, ended)), 0.9, 0.8), expected, atol=1e-6
    )


@pytest.mark.parametrize(("fails", "worth"), [(False, 5.0), (True, 1.0)])
def test_a_time_out_is_worth_the_critics_estimate_and_a_failure_nothing(reach, fails, worth):
    task = dataclasses.replace(
        reach,
        episode_seconds=0.08,
        rewards={"alive": ab.tasks.Reward(lambda w: 1.0)},
        terminations={"end": lambda w: fails},
    )
    learner = PPO(LearnerSetup(ab.make(task, 8), PPOConfig(worlds=8, steps=4, hidden=(), discount=0.5)))
    learner.critic.head.layers[0].data[:] = torch.tensor([[0.0], [0.0], [8.0]])
    assert learner.samples(learner.collect(learner.policy, 4))[1].returns.flatten().tolist() == [worth] * 32


def test_the_horizon_grows_by_its_final_factor(reach):
    task = dataclasses.replace(reach, episode_seconds=0.08, rewards={"alive": ab.tasks.Reward(lambda w: 1.0)})
    config = PPOConfig(worlds=8, steps=4, hidden=(), discount=0.5, final_horizon=4.0)
    learner = PPO(LearnerSetup(ab.make(task.with_arguments(terminations={"end": lambda w: False}), 8), config))
    learner.critic.head.layers[0].data[:] = torch.tensor([[0.0], [0.0], [8.0]])
    rollout = learner.collect(learner.policy, 4)
    assert [learner.samples(rollout, progress)[1].returns[0, 0] for progress in (0, 0.5, 1)] == [5, 7, 8]
