"""Small scenes whose right answers are known."""

import mujoco
import numpy as np

import abreast as ab

GRAVITY, FRICTION, TIMESTEP = 9.81, 0.5, 0.002


def on_slope(shape, degrees):
    """One kilogram on a plane, with gravity tilted along x."""
    size = {"box": "0.1 0.1 0.1", "sphere": "0.1"}[shape]
    x, z = GRAVITY * np.sin(np.radians(degrees)), -GRAVITY * np.cos(np.radians(degrees))
    return ab.load(
        mujoco.MjSpec.from_string(f"""<mujoco><option timestep="{TIMESTEP}" gravity="{x} 0 {z}"/>
        <default><geom friction="{FRICTION}"/></default><worldbody><geom type="plane" size="0 0 1"/>
        <body pos="0 0 0.1"><freejoint/><geom type="{shape}" size="{size}" mass="1"/></body></worldbody></mujoco>""")
    )


def tumbler():
    """Three free links, on a ball joint and a hinge, with no friction."""
    link = '<geom type="box" size="0.15 0.05 0.03" pos="0.15 0 0" contype="0"/>'
    return ab.load(
        mujoco.MjSpec.from_string(f"""<mujoco><option timestep="{TIMESTEP}" gravity="0 0 0"/><worldbody>
        <body><freejoint/>{link}<body pos="0.3 0 0"><joint type="ball"/>{link}
        <body pos="0.3 0 0"><joint axis="0 1 0"/>{link}</body></body></body></worldbody></mujoco>""")
    )


def stack(count=5, edge=0.1):
    """Each box is a little turned and off centre."""
    model, rng = ab.empty_model(), np.random.default_rng(0)
    for level in range(count):
        pose = ab.Pose([*rng.uniform(-0.05, 0.05, 2) * edge, (level + 0.5) * edge], [1, 0, 0, rng.uniform(-0.2, 0.2)])
        model = model.with_object(ab.Box((edge,) * 3, pose))
    return model


def pile(count=20):
    """Spheres, capsules and boxes, about to drop into a bin whose floor grows with their number."""
    model, rng, side = ab.empty_model(), np.random.default_rng(0), int(np.ceil(np.sqrt(count / 2.5)))
    half = 0.065 * side
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        size, place = (0.1 if x else 2 * half, 0.1 if y else 2 * half, 0.6), (half + 0.05) * np.array([x, y])
        model = model.with_object(ab.Box(size, ab.Pose([*place, 0.3])), "fixed", rgba=(0.6, 0.7, 0.8, 0.2))
    for k in range(count):
        level, cell = divmod(k, side * side)
        pose = ab.Pose([*(0.13 * (np.array(divmod(cell, side)) + 0.5) - half), 0.07 + 0.13 * level], rng.normal(size=4))
        shape = (ab.Sphere(0.055, pose), ab.Capsule(0.04, 0.045, pose), ab.Box((0.075,) * 3, pose))[(k + level) % 3]
        model = model.with_object(shape, rgba=rng.uniform(0.2, 0.9, 3))
    return model
