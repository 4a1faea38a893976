"""What is put down stays put: a seeded sweep of bodies on supports, from 5 mm to 200 m, with aspect ratios to 100.

One model serves every case. Each body has a geom of every kind, of which all but one are shrunk to a speck, and the
supports that a world does not use are moved away.
"""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import abreast as ab


def prism(sides):
    """Has a flat side that faces along y, and half extents of 1 along y and z."""
    angles = 2 * np.pi * (np.arange(sides) + 0.5) / sides
    return np.array([[np.sin(a), np.cos(a), z] for a in angles for z in (-1, 1)]) / [*[np.cos(np.pi / sides)] * 2, 1]


MESHES = {"brick": prism(4), "nut": prism(6), "disc": prism(40)}
BODY_KINDS = ("box", "cylinder", "capsule", "ellipsoid", "sphere", *MESHES)
FOOT_KINDS = ("box", "cylinder", "capsule", "ellipsoid", "sphere", "nut")
SUPPORT_KINDS = ("plane", "brick", *FOOT_KINDS * 3)
NOMINAL = np.array([1.3, 1.0, 0.4])  # Unequal sizes keep a mesh's principal axes along its own.
ON_ITS_SIDE = Rotation.from_euler("x", 90, degrees=True)


class Part(NamedTuple):
    kind: str
    half: np.ndarray
    position: np.ndarray
    rotation: Rotation

    @property
    def size(self):
        return self.half[[0, 2, 2]] if self.kind in ("cylinder", "capsule") else self.half

    @property
    def inertia(self):
        return (self.half @ self.half - self.half**2) / 3


class Case(NamedTuple):
    supports: list[Part]
    bodies: list[Part]


def text(values):
    return " ".join(map(str, np.ravel(values)))


def ordinary_body(name, kind, length, aspect):
    """Returns the half extents, whether the body lies on its side, and the height of its centre."""
    thin = length / aspect
    middle = np.sqrt(length * thin)
    half = {
        "ruler": [length, middle, thin],
        "coin": [length, length, thin],
        "pencil": [thin, thin, length],
        "wheel": [length, length, max(thin, length / 10)],
        "ball": [length, length, length],
    }[name]
    is_lying = name in ("pencil", "wheel")
    return np.array(half), is_lying, half[1 if is_lying else 2]


BODIES = [("ruler", kind) for kind in ("box", "brick", "ellipsoid")] + [("ball", "sphere")]
BODIES += [(name, kind) for name in ("coin", "pencil", "wheel") for kind in ("cylinder", "nut", "disc")]
BODIES += [("pencil", "capsule")]
SUPPORTS = [("wide", kind) for kind in ("plane", "box", "brick", "cylinder")]
SUPPORTS += [("rail", "box"), ("rail", "brick"), ("post", "cylinder")]


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def yaw(rng):
    return Rotation.from_euler("z", rng.choice([0, np.pi / 2, *rng.uniform(0, 2 * np.pi, 4)]))


def length_and_aspect(rng):
    length = log_uniform(rng, 0.0025, rng.choice([0.2, 0.2, 20.0]))
    return length, log_uniform(rng, 1.5, min(100, length / 0.0005))


def slight_tilt(rng, length):
    """Soft contacts make a narrow base unstable. A tilt keeps either simulator from balancing on it by symmetry."""
    return Rotation.from_rotvec(rng.normal(size=3) * 1e-5 / max(length, 0.01))


def body_on_support(rng, body, support):
    length, aspect = length_and_aspect(rng)
    half, is_lying, height = ordinary_body(*body, length, aspect)
    if support[0] == "wide":
        width = log_uniform(rng, 3 * length, 100.0)
        under = np.array([width, width, width / log_uniform(rng, 2, 100)])
        place = rng.uniform(-0.4, 0.4, 2) * width
    else:
        width = (half[2] if is_lying else length) / log_uniform(rng, 1.5, 10)
        long = min(100.0, width * log_uniform(rng, 10, 100))
        under = np.array([long if support[0] == "rail" else width, width, width * rng.uniform(1, 3)])
        place = rng.uniform(-0.3, 0.3, 2) * under[:2]
    turn = yaw(rng)
    rotation = slight_tilt(rng, length) * yaw(rng)
    return Case(
        [Part(support[1], under, np.array([0, 0, -under[2] * (support[1] != "plane")]), turn)],
        [Part(body[1], half, turn.apply([*place, height]), rotation * ON_ITS_SIDE if is_lying else rotation)],
    )


def turned(case, turn):
    def moved(parts):
        return [part._replace(position=turn.apply(part.position), rotation=turn * part.rotation) for part in parts]

    return Case(*map(moved, case))


def body_across_rails(rng, body, kind):
    """The rails are round, or have an edge or a flat side up. They run along y, and the body is long along x."""
    length, aspect = length_and_aspect(rng)
    half, is_lying, height = ordinary_body(*body, length, aspect)
    span = half[2] if is_lying else length
    radius = span / log_uniform(rng, 4, 40)
    is_on_edge = kind in ("box", "nut") and rng.random() < 0.5
    sides = 4 if kind == "box" else 6
    top = radius / np.cos(np.pi / sides * is_on_edge)
    rotation = ON_ITS_SIDE * Rotation.from_euler("z", np.pi / sides * is_on_edge)
    under = np.array([radius, radius, radius * log_uniform(rng, span / radius, 100)])
    rails = [Part(kind, under, np.array([x * span, 0, -top]), rotation) for x in rng.uniform(0.4, 0.6, 2) * [1, -1]]
    angle = rng.choice([0, *rng.uniform(-0.5, 0.5, 2)]) + np.pi / 2 * is_lying
    rotation = slight_tilt(rng, length) * Rotation.from_euler("z", angle)
    above = Part(body[1], half, np.array([0, 0, height]), rotation * ON_ITS_SIDE if is_lying else rotation)
    return turned(Case(rails, [above]), yaw(rng))


def body_on_three_feet(rng, body, kind):
    length, aspect = length_and_aspect(rng)
    half, _, height = ordinary_body(*body, length, aspect)
    radius = half[1] / log_uniform(rng, 4, 20)
    tall = radius * (1 if kind == "sphere" else log_uniform(rng, 0.2, 20))
    under = np.array([radius, radius * (0.7 if kind == "ellipsoid" else 1), tall])
    z = -tall - radius * (kind == "capsule")
    angles = rng.uniform(0, 7) + 2 * np.pi * np.arange(3) / 3
    feet = [Part(kind, under, np.array([*0.7 * half[:2] * [np.cos(a), np.sin(a)], z]), yaw(rng)) for a in angles]
    return turned(Case(feet, [Part(body[1], half, np.array([0, 0, height]), slight_tilt(rng, length))]), yaw(rng))


def body_in_groove(rng, body, kind):
    """A round body lies along the groove between two round rails, or between the faces of two tilted boxes."""
    length, aspect = length_and_aspect(rng)
    half, _, radius = ordinary_body(*body, length, aspect)
    angle, thick = rng.uniform(0.3, 0.9), radius * log_uniform(rng, 0.3, 3)
    under = np.array([thick, thick, max(thick, half[2]) * log_uniform(rng, 0.5, 10)])
    tilts = [Rotation.from_euler("y", sign * angle) for sign in (1, -1)]
    rails = [Part(kind, under, tilt.apply([0, 0, -radius - thick]), tilt * ON_ITS_SIDE) for tilt in tilts]
    return turned(Case(rails, [Part(body[1], half, np.zeros(3), slight_tilt(rng, length) * ON_ITS_SIDE)]), yaw(rng))


FLAT_BODIES = [("ruler", "box"), ("ruler", "brick"), ("coin", "cylinder"), ("coin", "nut"), ("coin", "disc")]
LONG_BODIES = [("pencil", kind) for kind in ("cylinder", "capsule", "nut", "disc")]
ROUND_BODIES = [("ball", "sphere"), ("pencil", "cylinder"), ("pencil", "capsule"), ("wheel", "cylinder")]
RAIL_KINDS = ("box", "cylinder", "capsule", "nut")
ARRANGEMENTS = [
    *itertools.product([body_on_support], BODIES, SUPPORTS),
    *itertools.product([body_across_rails], FLAT_BODIES + LONG_BODIES, RAIL_KINDS),
    *itertools.product([body_on_three_feet], FLAT_BODIES, FOOT_KINDS),
    *itertools.product([body_in_groove], ROUND_BODIES, RAIL_KINDS),
]


def stack(rng, levels):
    length = log_uniform(rng, 0.005, 2.0)
    width = log_uniform(rng, 3 * length, 100.0)
    under = np.array([1, 1, 0.05]) * width
    table = Part(rng.choice(["box", "brick"]), under, np.array([0, 0, -under[2]]), yaw(rng))
    parts, top = [], 0.0
    is_flush = rng.random() < 0.3
    for _ in range(levels):
        if not parts or not is_flush:
            half = length * np.array([1, 1, rng.uniform(0.6, 1.8) / levels]) * rng.uniform(0.7, 1)
            kind, place, turn = rng.choice(["box", "cylinder", *MESHES]), rng.uniform(-0.1, 0.1, 2) * length, yaw(rng)
        parts.append(Part(kind, half, np.array([*place, top + half[2]]), turn))
        top += 2 * half[2]
    return Case([table], parts)


def geom(kind, size, mesh):
    return f'<geom type="mesh" mesh="{mesh}"/>' if kind in MESHES else f'<geom type="{kind}" size="{text(size)}"/>'


def compiled(meshes, bodies):
    assets = "".join(f'<mesh name="{name}" vertex="{text(points)}"/>' for name, points in meshes.items())
    return mujoco.MjModel.from_xml_string(f"<mujoco><asset>{assets}</asset><worldbody>{bodies}</worldbody></mujoco>")


def free_body(inertia, geoms):
    return f'<body><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="{text(inertia)}"/>{geoms}</body>'


def pose(part):
    return np.r_[part.position, part.rotation.as_quat(scalar_first=True)]


def unrest(qvel, parts):
    """Returns the greatest speed of any point, in m/s, from velocities (steps, nv)."""
    linear, angular = np.reshape(qvel, (len(qvel), -1, 2, 3)).transpose(2, 0, 1, 3)
    levers = np.sqrt([3 * part.inertia for part in parts])
    return (np.linalg.norm(linear, axis=-1) + np.linalg.norm(angular * levers, axis=-1)).max()


def wandering(change):
    return abs(change).reshape(-1, 7)[:, :3].max()


def outcome_in_mujoco(case, steps):
    parts = case.supports + case.bodies
    meshes = {k: MESHES[part.kind] * part.half for k, part in enumerate(parts) if part.kind in MESHES}
    elements = []
    for k, part in enumerate(parts):
        shape = geom(part.kind, part.size, k)
        fixed = f'<body pos="{text(part.position)}" quat="{text(pose(part)[3:])}">{shape}</body>'
        elements.append(fixed if k < len(case.supports) else free_body(part.inertia, shape))
    model = compiled(meshes, "".join(elements))
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    data = mujoco.MjData(model)
    start = data.qpos = np.concatenate([pose(part) for part in case.bodies])
    mujoco.mj_step(model, data, steps - 100)
    velocities = []
    for _ in range(100):
        mujoco.mj_step(model, data)
        velocities.append(data.qvel.copy())
    return unrest(velocities, case.bodies), wandering(data.qpos - start)


def simulated(cases, dtype, device="cpu"):
    """Returns a Sim with one case in each world."""
    levels = len(cases[0].bodies)
    supports = "".join(f'<body mocap="true">{geom(kind, NOMINAL, kind)}</body>' for kind in SUPPORT_KINDS)
    body = free_body([1, 1, 1], "".join(geom(kind, NOMINAL, kind) for kind in BODY_KINDS))
    model = compiled({name: points * NOMINAL for name, points in MESHES.items()}, supports + body * levels)
    sim = ab.Sim(ab.load(model), len(cases), dtype=dtype, device=device, vary=["geom_size", "body_inertia"])
    sizes = np.tile(1e-5 * model.geom_size, (len(cases), 1, 1))
    inertias = np.tile(model.body_inertia, (len(cases), 1, 1))
    mocap = np.tile([0, 0, -1000.0, 1, 0, 0, 0], (len(cases), len(SUPPORT_KINDS), 1))
    R_link_geom = abs(Rotation.from_quat(model.geom_quat, scalar_first=True).as_matrix()).round()
    for world, case in enumerate(cases):
        indices = [SUPPORT_KINDS.index(part.kind) + k * len(FOOT_KINDS) for k, part in enumerate(case.supports)]
        mocap[world, indices] = [pose(part) for part in case.supports]
        inertias[world, -levels:] = [part.inertia for part in case.bodies]
        for k, part in enumerate(case.bodies):
            indices.append(len(SUPPORT_KINDS) + k * len(BODY_KINDS) + BODY_KINDS.index(part.kind))
        for index, part in zip(indices, case.supports + case.bodies, strict=True):
            stretched = model.geom_size[index] * (part.half / NOMINAL @ R_link_geom[index])
            sizes[world, index] = stretched if part.kind in MESHES else part.size
    sim.params["geom_size"], sim.params["body_inertia"] = sizes, inertias
    sim.mocap_pos, sim.mocap_quat = mocap[..., :3], mocap[..., 3:]
    sim.qpos = [np.concatenate([pose(part) for part in case.bodies]) for case in cases]
    return sim


def outcomes(cases, dtype, steps):
    """Returns each case's unrest in its last 0.2 s, and how far its bodies have moved."""
    sim = simulated(cases, dtype)
    start = np.array(sim.qpos)
    sim.step(steps - 100)
    qvel = sim.rollout(np.zeros((1, 100, 0))).qvel
    moved = [wandering(change) for change in sim.qpos - start]
    return np.c_[[unrest(velocities, case.bodies) for velocities, case in zip(qvel, cases, strict=True)], moved]


def assert_rest_as_in_mujoco(cases, dtype, steps=1000):
    """A body may sink, but must not tremble, wander or topple unless it does in MuJoCo.

    Some bases are so narrow that either simulator leaves them slowly, so one case in 500 may sway a little.
    """
    failures, is_slight = [], True
    for case, (speed, moved) in zip(cases, outcomes(cases, dtype, steps), strict=True):
        # A body that is tens of metres wide rolls by millimetres each second at a rate that float32 cannot integrate.
        scale = max(1, case.bodies[0].half.max() / 5) if dtype == "float32" else 1
        if not (speed < 1e-3 * scale and moved < 2e-3):
            their_speed, their_moved = outcome_in_mujoco(case, steps)
            if their_speed < 1e-4 and their_moved < 1e-3:
                names = " and ".join(f"{part.kind} {part.half.round(4)}" for part in case.bodies + case.supports)
                failures.append(f"{speed:.2g} m/s, {moved:.2g} m: {names}")
                is_slight &= speed < 5e-3 and moved < 2e-3
    assert is_slight and len(failures) <= len(cases) // 500, "\n".join(failures)


@pytest.mark.filterwarnings("ignore::abreast.AbreastWarning", "ignore::RuntimeWarning")  # Some diverge in MuJoCo too.
@pytest.mark.parametrize(
    ("dtype", "each"),
    [("float32", 2), *(pytest.param(dtype, 12, marks=pytest.mark.thorough) for dtype in ("float32", "float64"))],
)
def test_a_body_rests_wherever_it_does_in_mujoco(dtype, each, rng):
    assert_rest_as_in_mujoco([arrange(rng, *pair) for arrange, *pair in ARRANGEMENTS for _ in range(each)], dtype)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("levels", [3, 6], ids=["packed lists", "looped model"])
def test_a_stack_rests_wherever_it_does_in_mujoco(levels, dtype, rng):
    assert_rest_as_in_mujoco([stack(rng, levels) for _ in range(100)], dtype)


def scanned_box(rng, half, noise):
    """Returns points on a box's sides, each off by a little, so that a side of their hull is many slivers."""
    points = rng.uniform(-1, 1, (1500, 3))
    points[np.arange(1500), rng.integers(0, 3, 1500)] = rng.choice([-1, 1], 1500)
    points = np.r_[points, prism(4)] * half
    return points + rng.normal(0, noise, points.shape)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scanned_things_rest_on_scanned_tables(dtype, rng):
    meshes = {"table": scanned_box(rng, [1, 1, 0.05], 1e-4), "carton": scanned_box(rng, [0.08, 0.05, 0.02], 2e-5)}
    geoms = [
        geom("brick", None, "carton"),
        geom("box", [0.04, 0.03, 0.001], None),
        geom("cylinder", [0.01, 0.001], None),
    ]
    bodies = "".join(f"<body><freejoint/>{each}</body>" for each in geoms)
    sim = ab.Sim(ab.load(compiled(meshes, geom("brick", None, "table") + bodies)), 37, dtype=dtype)
    start = np.zeros((37, 3, 7))
    start[..., :3] = [[-0.5, 0, 0.071], [0, 0, 0.052], [0.5, 0, 0.052]] + rng.uniform(-1, 1, (37, 3, 3)) * [0.1, 0.8, 0]
    start[..., 3:] = [[yaw(rng).as_quat(scalar_first=True) for _ in geoms] for _ in range(37)]
    sim.qpos = start.reshape(37, -1)
    sim.step(500)
    qvel = sim.rollout(np.zeros((1, 100, 0))).qvel.reshape(-1, 2, 3)
    assert abs(qvel[:, 0]).max() < 1e-4 and abs(qvel[:, 1]).max() < 1e-2
    np.testing.assert_allclose(sim.qpos.reshape(37, 3, 7)[..., :3], start[..., :3], atol=2e-3)
