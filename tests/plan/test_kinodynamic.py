import numpy as np
import pytest
import trimesh
from courses import SYSTEMS, clearance, holds, replay

import abreast as ab
from abreast import kernel as K
from abreast.geometry.vector import Vec3
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.plan.kinodynamic import course, double_integrator, quadrotor

ROOM = course("forest").room


def test_the_field_gives_distances_to_every_kind_of_obstacle(rng, device):
    points, pose = rng.uniform(-1, 1, (203, 3)).astype(np.float32), ab.Pose([0.1, 0, 0.2], rng.normal(size=4))
    box, cloud, device = ab.Box((0.3, 0.5, 0.9), pose), rng.uniform(-1, 1, (300, 3)), K.get_device(device)
    mesh, expected = trimesh.creation.box(box.size).subdivide(), clearance(points, ab.Scene([box]))

    @K.kernel
    def measure(field, points, found):
        found[K.index()] = field.distance(Vec3(*(points[K.index(), k] for k in range(3))), 5.0)

    for shape, distances in (
        (box, expected),
        (own := ab.Cylinder(0.4, 0.7, pose), clearance(points, ab.Scene([own]))),
        (ab.Sphere(0.5), np.linalg.norm(points, axis=1) - 0.5),
        (ab.Mesh((mesh.vertices, mesh.faces), pose), expected.clip(0)),
        (ab.Mesh((mesh.vertices, mesh.faces[:-1]), pose), None),
        (ab.PointCloud(cloud, 0.02), np.linalg.norm(points[:, None] - cloud, axis=2).min(1) - 0.02),
    ):
        found = device.zeros((203,), K.float32)
        measure.launch(
            203, SignedDistanceField.of_scene(ab.Scene([shape]), device), device.asarray(points), found, device=device
        )
        found = device.to_numpy(found)
        if distances is None:  # An open mesh is a surface, and this one is whole but for a hole.
            assert np.quantile(abs(found - abs(expected)), 0.8) < 1e-4 and (found > abs(expected) - 1e-4).all()
        else:
            np.testing.assert_allclose(found.clip(0) if shape.kind == "mesh" else found, distances, atol=1e-4)


@pytest.mark.parametrize(("name", "scene"), list(zip(SYSTEMS, ["narrow-passage", "building", "forest"], strict=True)))
def test_plans_replay_under_scipy(name, scene, device):
    (make, rest, rates), problem = SYSTEMS[name], course(scene, 3)
    system, start = make(problem.room), [*problem.start, *rest]
    plan = ab.KinodynamicPlanner(system, device).plan(start, problem.goal, problem.scene, timeout=120.0)
    assert plan.solved and holds(name, system, start, plan, problem)
    assert (plan.controls >= system.control_limits[:, 0]).all() and (plan.controls <= system.control_limits[:, 1]).all()
    np.testing.assert_allclose(plan.states[-1], replay(rates, start, plan)[-1], atol=1e-3)


def test_the_quadrotor_accelerates_as_the_simulated_one_does(rng):
    drone, system = ab.vehicle("racing_quadrotor"), quadrotor(ROOM)
    state, speeds = rng.uniform(-0.5, 0.5, 12), drone.hover_speeds() + np.array([30, -10, 5, -25])
    forces = [own.thrust(speed) for own, speed in zip(drone.rotors, speeds, strict=True)]
    torque = sum(
        np.cross(own.position, [0, 0, force]) - [0, 0, own.spin * own.torque(speed)]
        for own, force, speed in zip(drone.rotors, forces, speeds, strict=True)
    )
    qpos = [*state[:3], *ab.geometry.rotation.Quat.from_rpy(*state[3:6])]
    qacc = ab.Dynamics(ab.load(drone, floor=False), dtype="float64").forward(qpos, state[6:], speeds, speeds)
    np.testing.assert_allclose(system.dynamics(state.tolist(), [sum(forces), *torque])[6:], qacc, atol=1e-9)


def test_the_start_is_tried_again_when_all_that_grew_from_it_is_doomed():
    def fragile(state, control):
        """It advances while the control is above 0.98. Any other control breaks it for good."""
        breaks = K.where(control[0] > 0.98, 0.0, 1.0)
        return [K.where(state[2] > 0, 0.0, 1.0 - breaks), 0.0, breaks]

    system = ab.System(fragile, [(0, 1), (0, 1), (0, np.inf)], [(0, 1)], 0.01, position=(0, 1))
    planner = ab.KinodynamicPlanner(system, threads=1)
    for seed in range(5):
        plan = planner.plan([0.01, 0.5, 0], [0.9, 0.5], tolerance=0.1, timeout=20.0, seed=seed)
        assert plan.solved and (plan.controls > 0.98).all()


def test_a_car_of_the_users_own_parks_and_repeats_its_plan():
    def car(state, control):
        return [control[0] * K.cos(state[2]), control[0] * K.sin(state[2]), control[0] * control[1]]

    system = ab.System(car, [(0, 6), (0, 4), (-np.pi, np.pi)], [(-1, 1), (-1.5, 1.5)], 0.2, position=(0, 1), angles=[2])
    planner, scene = (
        ab.KinodynamicPlanner(system, threads=1),
        ab.Scene([ab.Box((0.001, 3, 1), ab.Pose([3, 1.5, 0]))], margin=0.05),
    )
    plans = [planner.plan([1, 1, 0], [5, 1, np.pi], scene, tolerance=[0.2, 0.2, 0.3], timeout=60.0) for _ in range(2)]
    states = replay(car, [1, 1, 0], plans[0])
    assert clearance(states * [1, 1, 0], scene).min() > 0.25 and np.array_equal(plans[0].controls, plans[1].controls)
    assert np.linalg.norm(states[-1, :2] - [5, 1]) < 0.2 and np.cos(states[-1, 2]) < -np.cos(0.3)
    assert "in collision" in planner.plan([3, 1, 0], [5, 1], scene).reason
    assert (
        "beyond a limit" in planner.plan([7, 1, 0], [5, 1]).reason
        and "goal is beyond" in planner.plan([1, 1, 0], [9, 1]).reason
    )
    assert (
        "Time ran out"
        in planner.plan([1, 1, 0], [5, 1], ab.Scene([ab.Box((0.001, 9, 1), ab.Pose([3, 2, 0]))]), timeout=0.05).reason
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.System(len, [(0, 1)] * 3, [(0, np.inf)], 0.1), "finite limits"),
        (lambda: ab.System(len, [0, 1], [(0, 1)], 0.1), "rows of"),
        (
            lambda: ab.KinodynamicPlanner(ab.System(lambda x, u: u, [(0, 9)] * 3, [(0, 1)], 0.1)).plan(
                [0] * 3, [5] * 3
            ),
            "returns 1 numbers",
        ),
        (lambda: ab.KinodynamicPlanner(double_integrator(ROOM)).plan([1] * 6, [2] * 4), "goal is a position"),
        (lambda: course("maze"), "no course"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call()
