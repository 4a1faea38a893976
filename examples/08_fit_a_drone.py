"""Fit a drone's thrust, motor lag and drag to a flight log. The worlds of one rollout try different constants."""

import dataclasses

import numpy as np
from scipy.optimize import least_squares

import abreast as ab

LOG_STEPS = 2000
WINDOW_STEPS = 100
PARAMETERS = ["rotor_thrust", "rotor_lag", "rotor_drag"]
CANDIDATES = 1 + len(PARAMETERS)  # One rollout gives the residuals and a finite difference for each parameter.

guess = ab.vehicle("racing_quadrotor")


def record_flight():
    """Return a log that stands in for yours: qpos, noisy qvel, the rotors' speeds and their commands at each step.

    The drone that flies it has a different thrust, lag and drag from the guess.
    """
    true_lag = 0.045
    rotors = [dataclasses.replace(rotor, thrust=1.3e-6, lag=true_lag, drag=(7e-5, 7e-5, 0)) for rotor in guess.rotors]
    sim = ab.Sim(ab.load(dataclasses.replace(guess, rotors=rotors), floor=False), control="velocity")
    sim.reset("hover")
    rng = np.random.default_rng(0)
    # In one step, a rotor's speed closes this share of the gap to its command. So the speeds reveal the commands.
    response = -np.expm1(-sim.model.timestep / true_lag)
    rows = []
    for step in range(LOG_STEPS):
        if step % 250 == 0:
            sim.ctrl[0, :3] = rng.uniform(-3, 3, 3)
        qpos = sim.qpos[0].copy()
        noisy_qvel = sim.qvel[0] + rng.normal(0, 0.005, 6)
        speeds = sim.act[0].copy()
        sim.step()
        rows.append((qpos, noisy_qvel, speeds, speeds + (sim.act[0] - speeds) / response))
    return [np.array(column) for column in zip(*rows, strict=True)]


logged_qpos, logged_qvel, logged_speeds, logged_commands = record_flight()

# A simulated drone drifts from any log within seconds. So the log is cut into short windows, each of which starts
# from the logged state. There is a world for each candidate and window.
window_starts = np.arange(0, LOG_STEPS - WINDOW_STEPS, WINDOW_STEPS)
window_steps = window_starts[:, None] + np.arange(WINDOW_STEPS)
sim = ab.Sim(ab.load(guess, floor=False), CANDIDATES * len(window_starts), dtype="float64", vary=PARAMETERS)
nominal = {name: sim.params[name][0].copy() for name in PARAMETERS}


def batch_residuals(candidates):
    """Return a row of velocity errors for each candidate, which is a row of factors on the nominal parameters."""
    factors_by_world = candidates.repeat(len(window_starts), axis=0)
    for name, factors in zip(PARAMETERS, factors_by_world.T, strict=True):
        sim.params[name] = np.multiply.outer(factors, nominal[name])
    sim.reset()
    sim.qpos = np.tile(logged_qpos[window_starts], (CANDIDATES, 1))
    sim.qvel = np.tile(logged_qvel[window_starts], (CANDIDATES, 1))
    sim.act = np.tile(logged_speeds[window_starts], (CANDIDATES, 1))
    qvel = sim.rollout(np.tile(logged_commands[window_steps], (CANDIDATES, 1, 1))).qvel
    errors = qvel.reshape(CANDIDATES, *window_steps.shape, 6) - logged_qvel[window_steps + 1]
    return errors.reshape(CANDIDATES, -1)


def residuals(factors):
    return batch_residuals(np.tile(factors, (CANDIDATES, 1)))[0]


def jacobian(factors, step=1e-6):
    """Return forward differences. The first candidate is unchanged, and each other one moves one factor."""
    errors = batch_residuals(factors + step * np.eye(CANDIDATES, len(PARAMETERS), -1))
    return (errors[1:] - errors[0]).T / step


fit = least_squares(residuals, np.ones(len(PARAMETERS)), jacobian, bounds=(0.1, 10))
guessed_rotor = guess.rotors[0]
thrust, lag, drag = fit.x * [guessed_rotor.thrust.quadratic, guessed_rotor.lag, guessed_rotor.drag[0]]
print(f"thrust {thrust:.3g} N/(rad/s)², lag {lag:.3g} s, drag {drag:.2g} N/(m/s)/(rad/s)")
