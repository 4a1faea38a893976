"""What is free is not refused, and what is closed is solid."""

import numpy as np
import trimesh

import abreast as ab

STRAIGHT = np.zeros(5)
RING = np.array([0.76, 0.02, 0.24])  # the centre of the arm's ring when it is straight


def as_mesh(*pieces, pose=None):
    whole = trimesh.util.concatenate(pieces)
    return ab.Mesh((whole.vertices, whole.faces), pose)


def is_certified(planner, start, goal, scene):
    plan = planner.plan(start, goal, scene, simplify=False, timeout=1e-9)
    return plan.solved and len(plan.path) == 2


def test_any_segment_with_a_centimetre_of_clearance_is_certified(arm, states, rng):
    """Clouds and meshes are carved to leave a tunnel, which is barely wider than that, around each motion."""
    done = 0
    while done < 6:
        start, goal = states(2)
        goal[0] = start[0] + rng.uniform(-3, 3)
        way = np.linspace(start, goal, 400)
        if arm.clearance(way, limit=0.02).min() < 0.01:
            continue
        cloud = ab.PointCloud(rng.uniform([-1, -1, -0.6], [1, 1, 1.2], (40_000, 3)), 0.004)
        for q in way:
            cloud = arm.without_robot(cloud, q, padding=0.012)
        shards = cloud.points[:3000, None] + rng.uniform(-0.002, 0.002, (3000, 3, 3))
        mesh = ab.Mesh((shards.reshape(-1, 3), np.arange(9000).reshape(-1, 3)))
        scene = ab.Scene([mesh if done % 3 == 2 else cloud])
        if arm.clearance(np.linspace(start, goal, 2000), scene, limit=0.02).min() >= 0.01:
            assert is_certified(arm, start, goal, scene)
            done += 1


def test_a_motion_may_enter_a_hollow_meshs_hull(arm, rng):
    cup = trimesh.creation.revolve([[0, 0], [0.12, 0], [0.12, 0.1], [0.11, 0.1], [0.11, 0.01], [0, 0.01]], sections=24)
    for depth in rng.uniform(0.24, 0.27, 12):
        scene = ab.Scene([as_mesh(cup, pose=ab.Pose(np.add(RING, [depth, 0, 0]), [1, 0, -1, 0]))])
        goal = [0, 0, 0, 0.14, 0]
        assert arm.clearance(np.linspace(STRAIGHT, goal, 50), scene, own=False).min() > 0.01
        assert is_certified(arm, STRAIGHT, goal, scene)


def hoop(major=4.0, minor=2.0):
    """The whole arm is inside its tube."""
    return trimesh.creation.torus(major, minor, 24, 12).apply_translation([major, 0, 0])


def test_a_closed_mesh_is_solid_however_it_was_saved(arm, rng):
    tube, far = hoop(), trimesh.creation.box().apply_translation([0, 0, 30])
    mixed = np.where(rng.random((len(tube.faces), 1)) < 0.5, tube.faces, tube.faces[:, ::-1])
    soup = tube.triangles.reshape(-1, 3) * (1 + 1e-15 * rng.normal(size=(3 * len(tube.faces), 1))) + 0.0123
    sheet = trimesh.Trimesh(far.vertices, far.faces[:3])
    room = trimesh.creation.box([50, 50, 50])
    room.invert()
    for mesh in (
        as_mesh(tube),
        as_mesh(hoop(400.0)),
        ab.Mesh((tube.vertices, mixed)),
        ab.Mesh((soup, np.arange(len(soup)).reshape(-1, 3))),
        as_mesh(tube, sheet),
        as_mesh(tube, room),
        as_mesh(tube, hoop(4.1)),
    ):
        assert not arm.valid(STRAIGHT, scene := ab.Scene([mesh])) and arm.clearance(STRAIGHT, scene) == 0
        assert "start is in collision" in arm.plan(STRAIGHT, STRAIGHT, scene).reason


def test_holes_cavities_and_open_meshes_are_not_solid(arm):
    cavity, tube = trimesh.creation.box([2.2] * 3), hoop()
    cavity.invert()
    for mesh in (
        as_mesh(tube, pose=ab.Pose([-4, 0, 0])),
        as_mesh(tube, cavity),
        ab.Mesh((tube.vertices, tube.faces[1:])),
    ):
        assert arm.valid(STRAIGHT, ab.Scene([mesh]))


def test_any_piece_of_a_mesh_may_be_inside_a_link(arm):
    def beads(*places):
        return ab.Scene([as_mesh(*(trimesh.creation.box([0.004] * 3).apply_translation(RING + x) for x in places))])

    outside = [[0, 0, z] for z in (-0.3, 0.0, 0.3)]
    assert arm.valid(STRAIGHT, beads(*outside))
    assert arm.touching(STRAIGHT, beads(*outside, [0, 0.06, 0]))[0] == "ring"
    assert arm.valid(STRAIGHT, beads([0, 0.06, 0.03], [0, 0.06, -0.03]))  # Their middle is inside it.
