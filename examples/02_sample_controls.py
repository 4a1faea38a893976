"""Find a jump for the hopper by rolling out thousands of control sequences at once (the cross-entropy method)."""

import numpy as np

import abreast as ab

sim = ab.Sim(ab.load("hopper"), worlds=2048)
rng = np.random.default_rng(0)
mean, spread = np.zeros((10, sim.model.nu)), np.ones((10, sim.model.nu))

for generation in range(8):
    plans = rng.normal(mean, spread, (sim.worlds, *mean.shape)).clip(-1, 1)
    sim.reset()
    peaks = sim.rollout(plans.repeat(40, axis=1)).qpos[:, :, 1].max(axis=1)
    best = plans[np.argsort(peaks)[-50:]]
    mean, spread = best.mean(axis=0), best.std(axis=0)
    print(f"generation {generation}: the torso reaches {peaks.max():.2f} m")
