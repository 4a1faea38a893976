"""Find a jump for the hopper with the cross-entropy method, which rolls out thousands of control sequences at once."""

import numpy as np

import abreast as ab

KNOTS = 10  # A candidate is this many controls in a row.
STEPS_PER_KNOT = 40
ELITES = 50  # The next generation is drawn from a Gaussian that is fitted to this many of the best candidates.

sim = ab.Sim(ab.load("hopper"), worlds=2048)
rng = np.random.default_rng(0)
mean = np.zeros((KNOTS, sim.model.nu))
deviation = np.ones((KNOTS, sim.model.nu))

for generation in range(8):
    candidates = rng.normal(mean, deviation, (sim.worlds, *mean.shape)).clip(-1, 1)
    controls = candidates.repeat(STEPS_PER_KNOT, axis=1)
    sim.reset()
    torso_heights = sim.rollout(controls).qpos[:, :, 1]  # (worlds, steps)
    peaks = torso_heights.max(axis=1)

    elites = candidates[np.argsort(peaks)[-ELITES:]]
    mean = elites.mean(axis=0)
    deviation = elites.std(axis=0)
    print(f"generation {generation}: the torso reaches {peaks.max():.2f} m")
