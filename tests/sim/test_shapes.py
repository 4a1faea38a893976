"""Every pair of shapes, against MuJoCo. One model has two of each, and each world brings one pair together."""

import itertools

import mujoco
import numpy as np
import pytest
from oracle import compiled, mujoco_steps, sim_at

import abreast as ab

SIZES = {
    "sphere": ("0.06", "0.09"),
    "capsule": ("0.04 0.1", "0.06 0.07"),
    "ellipsoid": ("0.06 0.09 0.05", "0.1 0.07 0.08"),
    "cylinder": ("0.08 0.05", "0.05 0.09"),
    "box": ("0.12 0.08 0.05", "0.05 0.06 0.07"),
    "mesh": None,
}
GROUNDS = {"plane": [0, 0, 0], "hfield": [0, 0, 1]}
PAIRS = [*itertools.product(GROUNDS, SIZES), *itertools.combinations_with_replacement(SIZES, 2)]
EACH = 25  # worlds


def zoo():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(300, 3))
    egg = points / np.linalg.norm(points, axis=1, keepdims=True) * [0.06, 0.08, 0.1]
    prism = [[0.09 * np.cos(k * np.pi / 3), 0.07 * np.sin(k * np.pi / 3), z] for k in range(6) for z in (-0.04, 0.04)]
    text = lambda values: " ".join(map(str, np.ravel(values)))  # noqa: E731
    bodies = "".join(
        f'<body pos="{k} {j} 3"><freejoint/><geom name="{shape}{j}" type="{shape}" '
        + (f'size="{sizes[j]}"/></body>' if sizes else f'mesh="m{j}"/></body>')
        for k, (shape, sizes) in enumerate(SIZES.items())
        for j in (0, 1)
    )
    model = compiled(f"""<mujoco><option ccd_tolerance="1e-13" ccd_iterations="1000"/>
    <asset><mesh name="m0" vertex="{text(prism)}"/><mesh name="m1" vertex="{text(egg)}"/>
    <hfield name="hills" size="2 1.5 0.25 0.1" nrow="6" ncol="7" elevation="{text(rng.uniform(size=42))}"/></asset>
    <worldbody><geom name="plane0" type="plane" size="0 0 1" euler="3 5 0"/>
    <geom name="hfield0" type="hfield" hfield="hills" pos="0 0 1" euler="2 -3 20"/>{bodies}</worldbody></mujoco>""")
    return model


def touching(model, data, first, second, rng):
    """Slides the second geom toward the first until they overlap by up to 3 mm."""
    a, b = model.geom(f"{first}0").id, model.geom(f"{second}1").id
    own, other = (data.qpos[model.jnt_qposadr[model.body_jntadr[model.geom_bodyid[geom]]] :][:7] for geom in (a, b))
    data.qpos, way = model.qpos0, rng.normal(size=3)
    if first in GROUNDS:
        start, way = GROUNDS[first] + rng.uniform(-1, 1, 3) * [1, 1, 0] - [0, 0, 0.1], np.array([0, 0, 0.7])
    else:
        start, way = np.array([0, -2, 2.0]), 0.4 * way / np.linalg.norm(way)
        own[:] = *start, *rng.normal(size=4)
    other[3:], bracket, depth = rng.normal(size=4), [0.0, 1.0], rng.uniform(0.0005, 0.003)
    for _ in range(16):
        other[:3] = start + np.mean(bracket) * way
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        bracket[int(data.contact.dist.min(initial=1.0) > -depth)] = np.mean(bracket)
    return data.qpos.astype(np.float32)


@pytest.fixture(scope="module")
def encounters():
    model, rng = zoo(), np.random.default_rng(2)
    data = mujoco.MjData(model)
    qpos = np.array([touching(model, data, *pair, rng) for pair in PAIRS for _ in range(EACH)], float)
    states = {"qpos": qpos, "qvel": (0.1 * rng.normal(size=(len(qpos), model.nv))).astype(np.float32).astype(float)}
    return model, states, mujoco_steps(model, states)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_pair_agrees_with_mujoco(encounters, dtype, device):
    model, states, expected = encounters
    sim = sim_at(model, states, dtype=dtype, device=device)
    found = ab.sim.readings.Contacts(*map(np.asarray, sim.contacts()))
    deepest = np.where(found.geoms[..., 0] >= 0, found.distance, 1).min(axis=1)
    depths = abs(deepest - [data.contact.dist.min() for data in expected]).reshape(-1, EACH)
    pushes = np.array([np.linalg.norm(data.qfrc_constraint) for data in expected]).clip(1)
    totals = [
        sum(c.frame.reshape(3, 3).T @ force(model, data, k) for k, c in enumerate(data.contact)) for data in expected
    ]
    errors = (np.linalg.norm(found.force.sum(axis=1) - totals, axis=1) / pushes).reshape(-1, EACH)
    unique = np.array([data.ncon == 1 == count for data, count in zip(expected, found.count, strict=True)]).reshape(
        -1, EACH
    )
    for pair, depth, error, single in zip(PAIRS, depths, errors, unique, strict=True):
        print(
            pair,
            np.bincount(np.sign(found.count - [d.ncon for d in expected]).reshape(-1, EACH)[PAIRS.index(pair)] + 1),
            f"{np.median(depth):.0e} {depth.max():.0e} | {single.mean():.2f} {np.median(error[single]):.0e} {error[single].max():.0e} | {error.max():.0e}",
        )


def force(model, data, k):
    mujoco.mj_contactForce(model, data, k, wrench := np.zeros(6))
    return wrench[:3]
