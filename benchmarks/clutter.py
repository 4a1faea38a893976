"""Measures cluttered scenes and large models beside MuJoCo, on one thread, with worlds that all differ."""

import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import mujoco
import numpy as np
import tyro
from scenes import MODELS

import abreast as ab

ROCK = np.random.default_rng(0).normal(size=(20, 3))
ROCK *= [0.04, 0.03, 0.025] / np.linalg.norm(ROCK, axis=1)[:, None]
SHAPES = (
    'type="box" size=".03 .025 .02"',
    'type="sphere" size=".03"',
    'type="capsule" size=".018 .025"',
    'type="cylinder" size=".025 .025"',
    'type="ellipsoid" size=".04 .03 .02"',
    'type="mesh" mesh="rock"',
)
FLOOR = '<geom type="plane" size="50 50 1"/>'


def text(values):
    return " ".join(f"{value:.5g}" for value in np.ravel(values))


def compiled(bodies, assets=""):
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><size memory="200M"/><asset>{assets}</asset><worldbody>{FLOOR}{bodies}</worldbody></mujoco>'
    )


def random_orientations(rng, count):
    quaternions = rng.normal(size=(count, 4))
    return quaternions / np.linalg.norm(quaternions, axis=1)[:, None]


def tray(count):
    """Mixed shapes are dropped in four layers, and make a heap two or three deep."""
    side = int(np.ceil(np.sqrt(count / 4)))
    half = 0.045 * side
    walls = "".join(
        f'<geom type="box" size="{text([*np.roll([0.02, half + 0.04], k).tolist(), 0.25])}"'
        f' pos="{text([*np.roll([sign * (half + 0.02), 0], k).tolist(), 0.25])}"/>'
        for k in (0, 1)
        for sign in (-1, 1)
    )
    bodies = "".join(f"<body><freejoint/><geom {SHAPES[k % len(SHAPES)]}/></body>" for k in range(count))
    layer, row, column = np.unravel_index(np.arange(count), (4, side, side))
    grid = 0.09 * (np.c_[row, column, layer] + 0.5) - [half, half, 0]

    def start(rng):
        return np.c_[rng.permutation(grid), random_orientations(rng, count)].ravel()

    return compiled(walls + bodies, f'<mesh name="rock" vertex="{text(ROCK)}"/>'), start


def go1_spec(name):
    path = MODELS / "unitree_go1" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. Set ABREAST_MODELS.")
    return mujoco.MjSpec.from_file(str(path))


def go1_among_boxes(count):
    """A Go1, with all its collision shapes, stands somewhere on a field of low boxes."""
    spec = go1_spec("scene.xml")
    rng = np.random.default_rng(0)
    for x, y, yaw, height in rng.uniform([-8, -8, 0, 0.01], [8, 8, np.pi, 0.05], (count, 4)):
        turn = [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.15, 0.1, height], pos=[x, y, 0], quat=turn)
    mj = spec.compile()
    return mj, lambda rng: mj.key_qpos[0] + np.pad([*rng.uniform(-7, 7, 2), 0.06], (0, mj.nq - 3))


def two_compounds(count):
    """One body of many boxes, spheres and capsules falls on another."""
    places = np.random.default_rng(0).uniform(-0.15, 0.15, (count, 3))
    geoms = "".join(f'<geom {SHAPES[k % 3]} pos="{text(place)}"/>' for k, place in enumerate(places))

    def start(rng):
        return np.c_[rng.uniform(-0.02, 0.02, (2, 2)), [0.28, 0.8], random_orientations(rng, 2)].ravel()

    return compiled(f"<body><freejoint/>{geoms}</body>" * 2), start


def chain(count):
    """A chain of capsules is held at one end, and falls onto the floor and onto itself."""
    links = "".join(
        f'<body pos="{0.1 * bool(k)} 0 {0 if k else 1}"><joint axis="0 {k % 2} {1 - k % 2}" damping=".01"'
        ' armature=".001"/><geom type="capsule" size=".02" fromto="0 0 0 .1 0 0"/>'
        for k in range(count)
    )
    return compiled(links + "</body>" * count), lambda rng: rng.uniform(-1, 1, count) * np.resize([0.3, 1e-4], count)


def go1s(count):
    """Several Go1s stand side by side."""
    spec = mujoco.MjSpec.from_string(f"<mujoco><worldbody>{FLOOR}</worldbody></mujoco>")
    for k in range(count):
        robot = go1_spec("go1.xml")
        home = np.array(robot.key("home").qpos)
        robot.delete(robot.key("home"))
        spec.option = robot.option
        spec.attach(robot, prefix=f"{k}/", frame=spec.worldbody.add_frame())
    qpos = np.tile(home, (count, 1))
    qpos[:, 1] = 0.5 * np.arange(count)
    return spec.compile(), lambda rng: (qpos + np.pad(rng.uniform(-0.1, 0.1, (count, 12)), [(0, 0), (7, 0)])).ravel()


def dog():
    """The dog of dm_control falls from a disturbed pose. Only the package's files are used."""
    package = importlib.util.find_spec("dm_control")
    if package is None:
        raise FileNotFoundError("It needs `pip install --no-deps dm_control`.")
    mj = mujoco.MjModel.from_xml_path(str(Path(package.origin).parent / "suite/dog.xml"))
    is_hinge = np.isin(np.arange(mj.nq), mj.jnt_qposadr[mj.jnt_type == mujoco.mjtJoint.mjJNT_HINGE])
    return mj, lambda rng: mj.qpos0 + is_hinge * rng.uniform(-0.02, 0.02, mj.nq)


SCENES = {
    "40 mixed shapes in a tray": lambda: tray(40),
    "150 mixed shapes in a tray": lambda: tray(150),
    "400 mixed shapes in a tray": lambda: tray(400),
    "A Go1 among 1,000 fixed boxes": lambda: go1_among_boxes(1000),
    "Two bodies of 100 geoms": lambda: two_compounds(100),
    "Four Go1s": lambda: go1s(4),
    "A chain of 50 links": lambda: chain(50),
    "A chain of 60 links": lambda: chain(60),
    "A chain of 200 links": lambda: chain(200),
    "dm_control's dog": dog,
}


def wall_and_cpu_seconds():
    """Returns both clocks. The second counts the child processes too, in which long kernels are compiled."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def first_step(mj, starts):
    """Returns a simulation, and the wall and CPU seconds from loading the model to its first step, with no cache."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ABREAST_CACHE=cache):
        clocks = wall_and_cpu_seconds()
        sim = ab.Sim(ab.load(mj), len(starts), threads=1)
        sim.qpos[:] = starts
        sim.step()
        return sim, wall_and_cpu_seconds() - clocks


def abreast_seconds(sim, mj, starts, steps):
    """Returns the seconds for one step of one world."""
    sim.reset()
    sim.qpos[:] = starts
    sim.ctrl[:] = mj.key_ctrl[0] if mj.nkey else 0.0
    clock = time.process_time()
    sim.step(steps)
    return (time.process_time() - clock) / steps / len(starts)


def mujoco_seconds(mj, starts, steps):
    """Returns the seconds for one step of one world, and the mean number of contacts at the end."""
    seconds = contacts = 0
    for start in starts:
        data = mujoco.MjData(mj)
        data.qpos[:] = start
        data.ctrl[:] = mj.key_ctrl[0] if mj.nkey else 0.0
        clock = time.process_time()
        mujoco.mj_step(mj, data, steps)
        seconds += time.process_time() - clock
        contacts += data.ncon
    return seconds / steps / len(starts), contacts / len(starts)


def diverges_in_mujoco(mj, start, steps):
    """Returns whether MuJoCo finds a world unstable. A long chain that is jerked taut can be so in both engines."""
    data = mujoco.MjData(mj)
    data.qpos[:] = start
    mujoco.mj_step(mj, data, steps)
    return data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number > 0


def main(scenes: tuple[str, ...] = (), worlds: int = 32, steps: int = 500, repeats: int = 3) -> None:
    """Time each scene whose name contains any of `scenes`.

    MuJoCo runs the same worlds, or only the first four of a large model. The engines take turns, and each one's best
    time counts.
    """
    print("| Scene | Contacts | abreast, µs | MuJoCo, µs | Ratio | First step, s | Its CPU time, s |")
    print("|---" * 7 + "|")
    for name, build in SCENES.items():
        if scenes and not any(part.lower() in name.lower() for part in scenes):
            continue
        try:
            mj, start = build()
        except FileNotFoundError as error:
            print(f"{name} is left out. {error}", file=sys.stderr)
            continue
        starts = np.array([start(np.random.default_rng(world)) for world in range(worlds)])
        sim, (wall, cpu) = first_step(mj, starts)
        peer_starts = starts[:4] if mj.nv > 100 else starts
        turns = [
            (abreast_seconds(sim, mj, starts, steps), *mujoco_seconds(mj, peer_starts, steps)) for _ in range(repeats)
        ]
        assert all(diverges_in_mujoco(mj, start, steps) for start in starts[sim.failed]), "Only abreast diverged."
        ours, theirs, contacts = np.min(turns, axis=0)
        times = f"{ours * 1e6:,.1f} | {theirs * 1e6:,.0f} | {theirs / ours:.1f}× | {wall:.1f} | {cpu:.1f}"
        print(f"| {name} | {contacts:.0f} | {times} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
