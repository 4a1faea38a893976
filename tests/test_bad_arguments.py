"""Whatever is passed to a public entry, it gives an answer or an AbreastError. Other layouts give the same answer."""

import gc
import warnings

import numpy as np
import pytest

import abreast as ab

ARM = """<mujoco><worldbody><body name="upper" pos="0 0 .1"><joint name="a" axis="0 0 1" range="-170 170"/>
<geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/><body name="lower" pos=".3 0 0"><joint name="b" axis="0 0 1" range="-120 120"/>
<geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/><site name="tip" pos=".3 0 0"/></body></body></worldbody>
<actuator><motor joint="a" ctrlrange="-1 1"/><motor joint="b" ctrlrange="-1 1"/></actuator><keyframe><key qpos=".1 .2"/></keyframe></mujoco>"""
Q = np.array([[0.5, 0.25], [-0.75, 1.0], [1.25, -0.5]])
MASK, PLACE = np.array([True, False, True]), np.array([0.5, 0.25, 0.125])
CLOUD = np.array([[1.0, 0.5, 0.25], [0.5, -1.0, 0.125], [2.0, 0.0, 0.5], [1.0, 1.0, 1.0]])
NONSENSE = [None, "x", b"x", -1, 0, 2**70, 0.5, float("nan"), float("inf"), 1j, [], {}, [[1], [2, 3]], object()]


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    """By name: a function that returns numbers, and good arguments for it."""
    (file := tmp_path_factory.mktemp("arm") / "arm.xml").write_text(ARM)
    arm = ab.load(file)
    sim, planner, kinematics, dynamics = (
        ab.Sim(arm, 3),
        ab.Planner(arm, threads=1),
        ab.Kinematics(arm),
        ab.Dynamics(arm),
    )
    ik, env, scene = ab.IK(arm, "tip"), ab.make("cartpole", 3), ab.Scene([ab.Sphere(0.05, ab.Pose([-0.5, 0, 0.1]))])
    system = ab.System(lambda x, u: list(u), [(-2, 2)] * 3, [(-1, 1)] * 3, 0.05)
    tree, mpc = ab.KinodynamicPlanner(system, threads=1, nodes=4096), ab.MPC(arm, lambda w: w.qpos[0] ** 2, 0.02, 2, 8)

    def simulated(action):
        def run(*arguments):
            sim.reset()
            found = action(*arguments)
            return sim.qpos.copy() if found is None else found

        return run

    def assigned(qpos):
        sim.qpos = qpos
        sim.step()

    def stepped(actions):
        env.reset(seed=0)
        return env.step(actions)[0]

    def controlled(qpos, world, iterations):
        mpc.reset()
        return mpc.act(sim, world, iterations, qpos=qpos).shape

    def mapped(method):
        def run(*arguments):
            grid = ab.VoxelMap(0.1)
            getattr(grid, method)(*arguments)
            return grid.distance(CLOUD + 0.25)

        return run

    def gap(shape):
        return planner.clearance(Q, ab.Scene([shape]))

    return {
        "Sim": (lambda worlds, threads: ab.Sim(arm, worlds, threads=threads).qpos, 3, 1),
        "Sim.qpos": (simulated(assigned), Q),
        "Sim.step": (simulated(sim.step), 2),
        "Sim.reset": (simulated(sim.reset), 0, MASK),
        "Sim.rollout": (simulated(lambda ctrl: sim.rollout(ctrl)[0]), np.stack([Q, Q], 1)),
        "Sim.restore": (simulated(sim.restore), sim.snapshot(), MASK),
        "Sim.velocity": (simulated(lambda *own: sim.velocity(*own).linear), "tip", "local"),
        "Sim.contact_force": (simulated(sim.contact_force), "lower"),
        "Snapshot[]": (lambda worlds: len(sim.snapshot()[worlds]), MASK),
        "Pose": (lambda *own: ab.Pose(*own).matrix(), PLACE, np.array([0.5] * 4)),
        "Kinematics.pose": (lambda *own: kinematics.pose(*own).position, Q, "tip"),
        "Kinematics.jacobian": (kinematics.jacobian, Q, "tip"),
        "Dynamics.forward": (dynamics.forward, Q, Q, Q),
        "Dynamics.inverse": (dynamics.inverse, Q, Q, Q),
        "Dynamics.mass_matrix": (dynamics.mass_matrix, Q),
        "IK.solve": (lambda place, seed, near: ik.solve(place, None, seed, near=near).q, PLACE, 0, Q[0]),
        "Planner.plan": (lambda *own: planner.plan(*own).path, Q[0], Q[1], scene, None, True, 1.0, 0),
        "Planner.plan_batch": (lambda *own: len(planner.plan_batch(*own)), Q, Q[::-1].copy()),
        "Planner.move": (lambda a, b, v, top: planner.move(a, b, velocity=v, max_velocity=top, timeout=30.0).q, Q[0], Q[1], Q[2] / 8, Q[0] * 4),
        "Planner.valid": (planner.valid, Q, scene, None),
        "Planner.touching": (lambda q: len(planner.touching(q) or ()), Q),
        "Planner.clearance": (planner.clearance, Q, scene, None, 2.0),
        "Planner.without_robot": (lambda *own: planner.without_robot(*own).points, ab.PointCloud(CLOUD), Q[0]),
        "Box": (lambda *own: gap(ab.Box(*own)), PLACE, ab.Pose([1, 1, 0])),
        "Cylinder": (lambda *own: gap(ab.Cylinder(*own, ab.Pose([1, 1, 0]))), 0.125, 0.5),
        "Mesh": (lambda *own: gap(ab.Mesh(own)), CLOUD, np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]])),
        "PointCloud": (lambda *own: gap(ab.PointCloud(*own)), CLOUD, 0.125),
        "PointCloud.cropped": (lambda *own: ab.PointCloud(CLOUD).cropped(*own).points, -PLACE, PLACE * 8),
        "VoxelMap": (lambda edge, bounds: ab.VoxelMap(edge, unseen="occupied", bounds=bounds).distance(PLACE), 0.125, np.stack([-PLACE, PLACE])),
        "VoxelMap.integrate": (mapped("integrate"), np.full((2, 3), 0.5), np.array([4.0, 4, 1, 1]), ab.Pose()),
        "VoxelMap.integrate_points": (mapped("integrate_points"), CLOUD, ab.Pose()),
        "VoxelMap.occupy": (mapped("occupy"), CLOUD),
        "VoxelMap.distance": (ab.VoxelMap().distance, CLOUD, 0.5),
        "ToolPath.line_to": (lambda *own: ab.ToolPath(ab.Pose()).line_to(*own).poses.position, PLACE, 0.25),
        "ToolPath.arc_to": (lambda *own: ab.ToolPath(ab.Pose()).arc_to(*own).poses.position, CLOUD[1], PLACE),
        "ToolPath.through": (lambda *own: ab.ToolPath(ab.Pose()).through(*own).poses.position, CLOUD),
        "Plan.interpolated": (planner.plan(Q[0], Q[1]).interpolated, 0.25),
        "Model.with_terrain": (lambda *own: arm.with_terrain(*own).nq, CLOUD, Q[0]),
        "KinodynamicPlanner.plan": (lambda a, b, near: tree.plan(a, b, None, near, 0.5).solved, PLACE, -PLACE, 0.5),
        "MPC.act": (controlled, Q[0], 1, 1),
        "MPC.at": (lambda time: np.shape(mpc.at(time)), Q[0]),
        "TaskEnv.step": (stepped, Q[:, :1].copy()),
        "TaskEnv.reset": (lambda seed, mask: env.reset(seed=seed) and env.reset(options={"reset_mask": mask})[0], 0, MASK),
        "TaskEnv.set_state": (lambda state: env.set_state(state) or 0, (env.reset(seed=0), env.get_state())[1]),
    }  # fmt: skip


def layouts(array):
    """The same numbers."""
    frozen = array.copy()
    frozen.flags.writeable = False
    yield from (frozen, np.asfortranarray(array), np.repeat(array, 2, -1)[..., ::2], array[::-1].copy()[::-1])
    yield from (array.tolist(), array.astype(array.dtype.newbyteorder()))
    if array.dtype.kind == "f":
        yield array.astype(np.float32)


def damaged(value):
    yield from NONSENSE
    if isinstance(value, np.ndarray):
        yield from (value[:0], value[..., :0], value[1:], value[..., 1:], value[None, None], np.r_[value, value].T)
        yield from (value.astype(str), value.astype(object), value + 1j, value + 1000, value * -1000)
        yield np.frombuffer(b"x" + value.tobytes(), value.dtype, offset=1).reshape(value.shape)
        for odd in (np.nan, np.inf, 1e38):
            yield np.where(np.arange(value.size).reshape(value.shape) == 1, odd, value)


def test_other_layouts_give_the_same_answer(entries):
    for name, (function, *good) in entries.items():
        expected = np.array(function(*good), float)
        for k, value in enumerate(good):
            for other in layouts(value) if isinstance(value, np.ndarray) else ():
                found = np.array(function(*good[:k], other, *good[k + 1 :]), float)
                np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=f"{name}, argument {k}: {other!r}")


def test_bad_arguments_give_an_answer_or_our_error_and_harm_nothing(entries):
    escaped, refused = [], 0
    for name, (function, *good) in entries.items():
        expected = np.array(function(*good), float)
        for k, value in enumerate(good):
            for other in damaged(value):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        function(*good[:k], other, *good[k + 1 :])
                except ab.AbreastError:
                    refused += 1
                except Exception as error:
                    escaped.append(f"{name}, argument {k}, {' '.join(repr(other).split()):.50}: {error!r:.90}")
        np.testing.assert_allclose(np.array(function(*good), float), expected, atol=1e-6, err_msg=name)
    assert refused > 1000
    assert not escaped, "\n".join(escaped)


def test_results_outlive_what_made_them(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    arm = ab.load(tmp_path / "arm.xml")
    views = [
        ab.Sim(arm, 3).pose("tip").position,
        ab.Kinematics(arm).jacobian(Q, "tip"),
        ab.Planner(arm).plan(Q[0], Q[1]).path,
        ab.make("cartpole", 3, copy=False).reset(seed=0)[0],
    ]
    copies = [np.array(view) for view in views]
    gc.collect()
    litter = [np.full(size, np.nan) for size in range(1, 2000)]  # It would take the place of whatever was freed.
    assert litter and all(np.array_equal(view, copy) for view, copy in zip(views, copies, strict=True))
