"""Shapes on height fields. One free body has a geom of each kind, and each world shrinks all but one of them to a speck.

The fields are stacked above one another, so a world also chooses its ground by where it starts.
"""

import functools
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import abreast as ab

KINDS = "sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh"
PRISM = np.array([[np.cos(k * np.pi / 3), np.sin(k * np.pi / 3), z] for k in range(6) for z in (-1, 1)])
STOREY = 4.0  # metres between fields
BASE = 0.5
SLOPE = np.array([0.2, -0.1])
BOTH = pytest.mark.parametrize("dtype", ["float32", "float64"])


def sweep(few, many):
    """Runs a test with a few cases of each kind in float32, and thoroughly with many in both precisions."""
    thorough = [pytest.param(many, dtype, marks=pytest.mark.thorough) for dtype in ("float32", "float64")]
    return pytest.mark.parametrize(("each", "dtype"), [(few, "float32"), *thorough])


def field(half, points, height):
    x, y = np.meshgrid(*[np.linspace(-half, half, points)] * 2)
    return half, height(x, y) + np.zeros_like(x)


def noise(size):
    return lambda x, y: np.random.default_rng(0).uniform(0, size, x.shape)


FIELDS = {
    "vast": field(100, 2, lambda x, y: 0),
    "wide": field(100, 41, lambda x, y: 0),
    "fine": field(1, 201, lambda x, y: 0),
    "slope": field(1, 101, lambda x, y: 0.3 + SLOPE[0] * x + SLOPE[1] * y),
    "ridges": field(1, 11, lambda x, y: 0.05 * np.isclose(abs(x), 0.2)),
    "fine ridges": field(1, 201, lambda x, y: (0.05 - abs(abs(x) - 0.2)).clip(0)),
    "valley": field(1, 21, lambda x, y: 0.5 * abs(x)),
    "spikes": field(1, 41, lambda x, y: 0.1 * (np.cos(20 * np.pi * x) + np.cos(20 * np.pi * y) > 1.9)),
    "mesa": field(1, 41, lambda x, y: 0.1 * (np.maximum(abs(x), abs(y)) < 0.06)),
    "stair": field(1, 201, lambda x, y: 0.15 * (x > 0.005)),
    "rough": field(1, 21, noise(0.03)),
    "gravel": field(1, 101, noise(0.005)),
    "jagged": field(1, 21, noise(0.15)),
    "hills": field(200, 9, lambda x, y: 1.0 * (abs(x) == 50)),
}


class Body(NamedTuple):
    """A shape by its half extents, which lies with its z axis up, or with that axis along x if it is `lying`."""

    kind: str
    half: tuple[float, float, float]
    lying: bool = False

    @property
    def height(self):
        return self.half[0 if self.lying else 2]

    @property
    def size(self):
        x, _, z = self.half
        return {"capsule": (x, z - x, 0), "cylinder": (x, z, 0)}.get(self.kind, self.half)


BODIES = {
    "ball": Body("sphere", (0.03, 0.03, 0.03)),
    "pea": Body("sphere", (0.0025, 0.0025, 0.0025)),
    "pebble": Body("ellipsoid", (0.05, 0.03, 0.01)),
    "rod": Body("capsule", (0.004, 0.004, 0.3), lying=True),
    "pencil": Body("cylinder", (0.0035, 0.0035, 0.3), lying=True),
    "wheel": Body("cylinder", (0.1, 0.1, 0.02), lying=True),
    "coin": Body("cylinder", (0.012, 0.012, 0.001)),
    "plate": Body("cylinder", (0.3, 0.3, 0.003)),
    "die": Body("box", (0.0025, 0.0025, 0.0025)),
    "brick": Body("box", (0.1, 0.06, 0.04)),
    "ruler": Body("box", (0.3, 0.015, 0.003)),
    "nut": Body("mesh", (0.008, 0.008, 0.003)),
    "slab": Body("mesh", (0.3, 0.1, 0.01)),
}


class Case(NamedTuple):
    """A body at the point `at` of a field, with a rotation on top of the way in which it lies."""

    body: Body
    ground: str
    at: np.ndarray
    rotation: Rotation = Rotation.identity()

    @property
    def qpos(self):
        rotation = self.rotation * Rotation.from_euler("y", np.pi / 2 * self.body.lying)
        return np.r_[self.at + np.array([0, 0, level(self.ground)]), rotation.as_quat(scalar_first=True)]


def level(ground):
    return -STOREY if ground == "plane" else STOREY * list(FIELDS).index(ground)


def turn(axis, angle):
    return Rotation.from_euler(axis, angle)


def put(body, ground, x, y, z, rotation=None):
    """Returns the case of a body that lies on the level z."""
    return Case(body, ground, np.array([x, y, z + body.height]), rotation or Rotation.identity())


def scene(bodies):
    spec = mujoco.MjSpec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, level("plane")])
    for name, (half, heights) in FIELDS.items():
        top = heights.max() or 1.0
        asset = spec.add_hfield(name=name, nrow=len(heights), ncol=len(heights), size=[half, half, top, BASE])
        asset.userdata = (heights / top).ravel()
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_HFIELD, hfieldname=name, pos=[0, 0, level(name)])
    link = spec.worldbody.add_body(mass=1, inertia=[1, 1, 1], ipos=[0, 0, 0], explicitinertial=True)
    link.add_freejoint()
    for body in bodies:
        geom = link.add_geom(name=body.kind, type=getattr(mujoco.mjtGeom, f"mjGEOM_{body.kind.upper()}"))
        if body.kind == "mesh":
            geom.meshname = spec.add_mesh(name="prism", uservert=(PRISM * body.half).ravel()).name
        else:
            geom.size = body.size
    return spec.compile()


NOMINAL = np.array([1.0, 2.0, 3.0])  # With these sizes, MuJoCo finds the mesh's own axes.


@functools.cache
def shared_model():
    return scene([Body(kind, tuple(NOMINAL)) for kind in KINDS])


@functools.cache
def shared_sim(worlds, dtype, device):
    vary = ["geom_size", "body_inertia", "gravity"]
    threads = 1 if device == "cpu" else None
    return ab.Sim(ab.load(shared_model()), worlds, dtype=dtype, device=device, threads=threads, vary=vary)


def simulate(cases, dtype="float32", device="cpu"):
    """Returns a simulation whose first worlds have the cases. A body has the inertia of its bounding box.

    Tracing is the greatest cost, so tests share a simulation, whose other worlds hold a ball that falls far away.
    """
    model = shared_model()
    sim = shared_sim(250 * -(-len(cases) // 250), dtype, device)
    cases = cases + [put(BODIES["ball"], "plane", 1e3, 0, 1e4)] * (sim.worlds - len(cases))
    sim.reset()
    sim.params["gravity"] = model.opt.gravity
    sizes = np.tile(model.geom_size, (len(cases), 1, 1))
    inertias = np.tile(model.body_inertia, (len(cases), 1, 1))
    sizes[:, -len(KINDS) :] = 1e-6
    for world, case in enumerate(cases):
        geom, size, squares = model.geom(case.body.kind), case.body.size, np.square(case.body.half)
        if case.body.kind == "mesh":
            R_geom_link = Rotation.from_quat(geom.quat, scalar_first=True).inv().as_matrix()
            size = geom.size * (abs(R_geom_link) @ (size / NOMINAL))
        sizes[world, geom.id] = size
        inertias[world, 1] = (squares.sum() - squares) / 3
    sim.params["geom_size"] = sizes
    sim.params["body_inertia"] = inertias
    sim.qpos = np.array([case.qpos for case in cases])
    return sim


def motion(sim, cases, steps=50):
    """Returns a bound on the speed of any point of each body during some steps."""
    x, y, z = np.array([case.body.half for case in cases]).T
    levers = np.c_[np.hypot(y, z), np.hypot(x, z), np.hypot(x, y)]
    speeds = np.zeros(len(cases))
    for _ in range(steps):
        sim.step()
        qvel = sim.qvel[: len(cases)]
        speeds = np.maximum(speeds, np.linalg.norm(qvel[:, :3], axis=1) + (abs(qvel[:, 3:]) * levers).sum(1))
    return speeds


def assert_below(values, limit, cases):
    failures = [
        f"{value:.2g}: {body.kind} {np.round(body.half, 4)} on {ground} at {at.round(3)}"
        for value, (body, ground, at, _) in zip(values, cases, strict=True)
        if not value < limit
    ]
    assert not failures, f"{len(failures)} of {len(cases)}:\n" + "\n".join(failures[:30])


def assert_stay_put(cases, dtype, device="cpu"):
    sim = simulate(cases, dtype, device)
    sim.step(500)
    # The far end of a huge body moves by millimetres each second at a rate of turn that float32 cannot integrate.
    scales = [max(1, max(case.body.half) / 20) for case in cases]
    assert_below(motion(sim, cases) / scales, 1e-3, cases)
    moved = sim.qpos[: len(cases), :3] - [case.qpos[:3] for case in cases]
    assert_below(np.linalg.norm(moved, axis=1), 1e-3, cases)


def random_body(rng, kind):
    """Returns a body from 5 mm to 1 m long, with aspect ratios to 100, that lies in its most stable way."""
    long = np.exp(rng.uniform(np.log(0.0025), np.log(0.5)))
    short, middle = np.sort(np.exp(rng.uniform(np.log(max(long / 100, 0.001)), np.log(long), 2)))
    if kind == "sphere":
        return Body(kind, (long, long, long))
    if kind == "capsule" or (kind == "cylinder" and rng.random() < 0.5):
        return Body(kind, (short, short, long), lying=True)
    return Body(kind, (long, long if kind == "cylinder" else middle, short))


@sweep(4, 60)
def test_any_shape_stays_put_on_a_level_field(each, dtype, rng):
    bodies = [*BODIES.values(), *(random_body(rng, kind) for kind in KINDS for _ in range(each))]
    cases = []
    for body, ground in itertools.product(bodies, ["vast", "wide", "fine"]):
        cases.append(put(body, ground, 0, 0, 0))  # on a vertex, and along the seams
        cases.append(put(body, ground, *rng.uniform(-0.4, 0.4, 2) * FIELDS[ground][0], 0, turn("z", rng.uniform(0, 7))))
    assert_stay_put(cases, dtype)


@BOTH
def test_shapes_stay_put_on_ridges_peaks_and_rims_and_in_valleys(dtype, rng, device, pytestconfig):
    if device == "cuda" and pytestconfig.getoption("--gpu") == "emulated":
        pytest.skip("The emulator takes many minutes for so many steps.")
    ruler, brick, plate, slab = (BODIES[name] for name in ("ruler", "brick", "plate", "slab"))
    cases = []
    for angle in (0, *rng.uniform(-0.5, 0.5, 3)):
        yaw, (x, y) = turn("z", angle), rng.uniform(-0.01, 0.01, 2) * bool(angle)
        for body in (ruler, plate, slab, BODIES["rod"], BODIES["pencil"]):
            cases += [put(body, ground, x, y, 0.05, yaw) for ground in ("ridges", "fine ridges")]
            cases += [put(body, "mesa", x, y, 0.1, yaw), put(body, "fine", 0.9 + x, y, 0, yaw)]
        for body in (plate, Body("mesh", (0.3, 0.3, 0.01)), Body("box", (0.3, 0.2, 0.02))):
            cases += [put(body, "spikes", x + 0.02, y + 0.03, 0.1, yaw), put(body, "fine", 0.9 + x, y - 0.93, 0, yaw)]
        cases += [put(brick, "mesa", x, y, 0.1, yaw), put(BODIES["coin"], "fine", -0.994, y, 0, yaw)]
        cases += [put(brick, "valley", 0, 10 * y, 0.05), put(brick, "fine", 0.9, 0.94, 0)]  # flush with two sides
        for body in (BODIES["ball"], BODIES["pencil"], BODIES["rod"], BODIES["wheel"]):
            cases.append(put(body, "valley", 0, 10 * y, body.height * (np.hypot(1, 0.5) - 1), turn("z", np.pi / 2)))
    assert_stay_put(cases, dtype, device)


@BOTH
def test_huge_shapes_stay_put_across_hills(dtype, rng):
    bodies = [Body("box", (100, 10, 1)), Body("mesh", (100, 40, 1)), Body("cylinder", (100, 100, 1))]
    bodies += [Body(kind, (1, 1, 100), lying=True) for kind in ("capsule", "cylinder")]
    yaws = [turn("z", angle) for angle in (0, *rng.uniform(-0.5, 0.5, 3))]
    assert_stay_put([put(body, "hills", *rng.uniform(-5, 5, 2), 1, yaw) for body in bodies for yaw in yaws], dtype)


@BOTH
def test_rolling_and_sliding_are_as_on_a_plane(dtype, rng):
    """The plane is tilted by turning gravity, and the motion on the slope is turned back to compare."""
    tilt, _ = Rotation.align_vectors([[*-SLOPE, 1]], [[0, 0, 1]])
    bodies = [BODIES[name] for name in ("ball", "pea", "pencil", "rod", "wheel", "brick", "coin", "ruler")]
    starts = [(body, turn("z", angle)) for body in bodies for angle in (0, np.pi / 4, rng.uniform(0, 7))]
    for ground, rotation, z in [("fine", turn("z", 0), 0), ("wide", turn("z", 0), 0), ("slope", tilt, 0.3)]:
        cases = [put(body, "plane", 0, 0, 0, yaw) for body, yaw in starts]
        cases += [
            Case(body, ground, rotation.apply(at) + np.array([0, 0, z]), rotation * yaw) for body, _, at, yaw in cases
        ]
        sim, count = simulate(cases, dtype), len(starts)
        sim.params["gravity"][:count] = rotation.inv().apply([0, 0, -9.81])
        for world, (body, _, _, yaw) in enumerate(cases):
            rolls = body.lying or body.kind == "sphere"
            sim.qvel[world, :3] = yaw.apply([0, 0.5, 0])
            sim.qvel[world, 5 if body.lying else 3] = -0.5 / body.height * rolls
        sim.step(250)
        on_field = rotation.inv().apply(sim.qpos[count : 2 * count, :3] - [0, 0, level(ground) + z])
        on_plane = sim.qpos[:count, :3] - [0, 0, level("plane")]
        assert_below(np.linalg.norm(on_field - on_plane, axis=1), 3e-3, cases[count:])


@BOTH
def test_sides_risers_and_the_base_are_solid(dtype, rng):
    """Without gravity, each body flies at a wall. It must stop there, and must not be thrown over it."""
    walls = [("fine", [-1, 0.3, -0.25], [-1, 0, 0]), ("wide", [100, -7, -0.25], [1, 0, 0])]
    walls += [("rough", [0.2, -1, -0.25], [0, -1, 0]), ("valley", [0.8, 1, 0.1], [0, 1, 0])]
    walls += [("rough", [0.1, 0.2, -BASE], [0, 0, -1]), ("stair", [0.005, 0, 0.075], [-1, 0, 0])]
    walls += [("stair", [0, 0, 0], [-0.28, 0, 0.96])]  # into the corner at the riser's foot
    cases, normals, points = [], [], []
    for (ground, point, normal), name in itertools.product(walls, ["ball", "pea", "pebble", "coin", "die", "nut"]):
        for rotation in (Rotation.identity(), *Rotation.random(4, rng=rng)):
            cases.append(Case(BODIES[name], ground, point + 0.07 * np.array(normal), rotation))
            normals.append(normal)
            points.append(np.add(point, [0, 0, level(ground)]))
    sim = simulate(cases, dtype)
    sim.params["gravity"] = 0.0
    sim.qvel[: len(cases), :3] = -1.5 * np.array(normals)
    sim.step(100)
    assert_below(-((sim.qpos[: len(cases), :3] - points) * normals).sum(1), 0, cases)
    assert_below(np.linalg.norm(sim.qvel[: len(cases), :3], axis=1), 0.75, cases)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.thorough)])
def test_a_sunken_shape_has_its_true_depth(dtype, rng):
    """On a slope, the depth is that of the lowest point along the normal, even if the whole shape is buried."""
    normal = np.r_[-SLOPE, 1] / np.hypot(np.linalg.norm(SLOPE), 1)
    cases, depths = [], []
    for body, depth in itertools.product(BODIES.values(), [1e-4, 3e-3, 0.05]):
        case = Case(body, "slope", np.zeros(3), Rotation.random(rng=rng))
        x, y, z = Rotation.from_quat(case.qpos[3:], scalar_first=True).inv().apply(normal) * body.half
        extents = {
            "box": abs(x) + abs(y) + abs(z),
            "cylinder": np.hypot(x, y) + abs(z),
            "capsule": body.half[0] + abs(z) * (1 - body.half[0] / body.half[2]),
            "mesh": (PRISM @ [x, y, z]).max(),
        }
        xy = rng.uniform(-0.5, 0.5, 2)
        height = extents.get(body.kind, np.linalg.norm([x, y, z])) - depth
        cases.append(case._replace(at=np.r_[xy, 0.3 + SLOPE @ xy] + normal * height))
        depths.append(depth)
    found = simulate(cases, dtype).contacts()
    assert_below(abs(found.distance[: len(cases)].min(axis=1) + depths), 1e-5, cases)
    assert_below(np.linalg.norm(found.normal[: len(cases), 0] - normal, axis=1), 1e-4, cases)


@sweep(1, 12)
def test_what_falls_on_rough_ground_comes_to_rest_on_its_surface(each, dtype, rng):
    """MuJoCo measures the overlap at the end."""
    cases = []
    for body, ground, _ in itertools.product(BODIES.values(), ["rough", "gravel"], range(each)):
        rotation = turn("z", rng.uniform(0, 7)) * Rotation.from_rotvec(rng.normal(0, 0.02, 3))
        cases.append(put(body, ground, *rng.uniform(-0.4, 0.4, 2), FIELDS[ground][1].max() + 0.02, rotation))
    sim = simulate(cases, dtype)
    sim.step(1500)
    speeds = motion(sim, cases)
    gaps = []
    for case, qpos in zip(cases, sim.qpos, strict=False):
        data = mujoco.MjData(model := alone(case.body))
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        gaps.append(data.contact.dist.min(initial=1.0))
    assert_below(np.abs(gaps), 1e-3, cases)
    may_roll = [body.lying or body.kind in ("sphere", "ellipsoid") for body, *_ in cases]
    speeds = np.where(may_roll, 0, speeds)
    assert_below(speeds, 0.02, cases)  # Nothing damps a body that balances on two points and sways.
    assert np.mean(speeds > 1e-3) < 0.1


@sweep(1, 12)
@pytest.mark.thorough
def test_what_tumbles_on_jagged_ground_is_neither_thrown_nor_swallowed(each, dtype, rng):
    cases = [
        Case(body, ground, np.r_[rng.uniform(-0.2, 0.2, 2), 0.25 + np.linalg.norm(body.half)], Rotation.random(rng=rng))
        for body, ground, _ in itertools.product(BODIES.values(), ["jagged", "spikes", "stair"], range(each))
    ]
    sim = simulate(cases, dtype)
    # Euler's method adds energy to a slender body that spins in the air, so these have equal moments of inertia.
    sim.params["body_inertia"] = np.max(sim.params["body_inertia"], axis=2, keepdims=True)
    inertias = np.array(sim.params["body_inertia"][: len(cases), 1])
    qpos, qvel = (states[: len(cases)] for states in sim.rollout(np.zeros((1, 600, 0)))[:2])
    heights = qpos[..., 2] - [[level(case.ground)] for case in cases]
    on_field = np.maximum.accumulate(abs(qpos[..., :2]).max(2), axis=1) < 0.7
    kinetic = (qvel[..., :3] ** 2).sum(2) + (qvel[..., 3:] ** 2 * inertias[:, None]).sum(2)
    energies = heights + kinetic / (2 * 9.81)
    # Soft contacts give back the few centimetres by which an impact sinks, and more to a body that spikes squeeze.
    gains = ((energies - np.minimum.accumulate(energies, axis=1)) * on_field).max(1)
    assert_below(gains, 0.2, cases)
    assert np.mean(gains > 0.05) < 0.03
    assert_below(-heights[:, -1] * on_field[:, -1], 0.001, cases)


def test_a_world_has_the_same_bits_among_any_neighbours(rng):
    cases = [
        Case(body, ground, np.r_[rng.uniform(-1, 1, 2), 0.02 + body.height], Rotation.random(rng=rng))
        for body, ground in itertools.product(BODIES.values(), ["vast", "rough", "valley", "ridges", "jagged"])
    ]
    results = []
    for order in (np.arange(len(cases)), rng.permutation(len(cases))):
        sim = simulate([cases[k] for k in order])
        sim.step(30)
        results.append(sim.qvel[np.argsort(order)])
    np.testing.assert_array_equal(*results)


@functools.cache
def alone(body):
    return scene([body])
