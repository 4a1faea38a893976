"""Fit a drone's thrust, motor lag and drag to a flight log. Each world of a rollout tries other constants."""

import dataclasses

import numpy as np
from scipy.optimize import least_squares

import abreast as ab

guess = ab.vehicle("racing_quadrotor")
STEPS, PIECE = 2000, 100


def flight_log():
    """It stands in for yours: the rotors' commands, and noisy states, of a drone that is not quite as guessed."""
    rotors = [dataclasses.replace(own, thrust=1.3e-6, lag=0.045, drag=(7e-5, 7e-5, 0)) for own in guess.rotors]
    sim, rng = (
        ab.Sim(ab.load(dataclasses.replace(guess, rotors=rotors), floor=False), control="velocity"),
        np.random.default_rng(0),
    )
    sim.reset("hover")
    states, commands, share = [], [], -np.expm1(-0.002 / 0.045)
    for step in range(STEPS):
        if step % 250 == 0:
            sim.ctrl[0, :3] = rng.uniform(-3, 3, 3)
        states.append((sim.qpos[0].copy(), sim.qvel[0] + rng.normal(0, 0.005, 6), sim.act[0].copy()))
        sim.step()
        commands.append(states[-1][2] + (sim.act[0] - states[-1][2]) / share)
    return *map(np.array, zip(*states, strict=True)), np.array(commands)


qpos, qvel, speeds, commands = flight_log()

# A drone drifts from any log within seconds, so short pieces each start from the logged state.
starts = np.arange(0, STEPS - PIECE, PIECE)
later = starts[:, None] + np.arange(PIECE)
names = ["rotor_thrust", "rotor_lag", "rotor_drag"]
sim = ab.Sim(ab.load(guess, floor=False), 4 * len(starts), dtype="float64", vary=names)
nominal = {name: sim.params[name][0].copy() for name in names}


def errors_of(candidates):
    """For four rows of factors on the constants at once."""
    for name, factors in zip(names, candidates.repeat(len(starts), 0).T, strict=True):
        sim.params[name] = np.multiply.outer(factors, nominal[name])
    sim.reset()
    sim.qpos, sim.qvel, sim.act = (np.tile(own[starts], (4, 1)) for own in (qpos, qvel, speeds))
    flown = sim.rollout(np.tile(commands[later], (4, 1, 1))).qvel
    return (flown.reshape(4, *later.shape, 6) - qvel[later + 1]).reshape(4, -1)


def slopes(factors):
    errors = errors_of(factors + 1e-6 * np.eye(4, 3, -1))
    return (errors[1:] - errors[0]).T / 1e-6


fit = least_squares(lambda factors: errors_of(np.tile(factors, (4, 1)))[0], np.ones(3), slopes, bounds=(0.1, 10))
thrust, lag, drag = fit.x * [guess.rotors[0].thrust.quadratic, guess.rotors[0].lag, guess.rotors[0].drag[0]]
print(f"thrust {thrust:.3g} N/(rad/s)², lag {lag:.3g} s, drag {drag:.2g} N/(m/s)/(rad/s)")
