"""Subclasses of `ab.Obstacle`, against the built-in shapes, coal and closed forms."""

import itertools

import numpy as np
import pytest
import trimesh

import abreast as ab
from abreast import kernel as K
from abreast.geometry.vector import Vec3
from abreast.plan.collision.signed_distance_field import SignedDistanceField
from abreast.view.layers.planning_scene import obstacle_triangles

STRAIGHT = np.zeros(5)
RING = np.array([0.76, 0.02, 0.24])  # the centre of the arm's last link, when the arm is straight
CUBE = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


class Voxels(ab.Obstacle):
    """Cubes that can be replaced while they are in a scene."""

    def __init__(self, centres, edge=0.08, pose=None, name=None):
        super().__init__(pose, name)
        self.edge = edge
        self.fill(centres)

    def fill(self, centres):
        self.centres = np.reshape(centres, (-1, 3))
        self.changed()

    def convex_pieces(self):
        return ab.ConvexPieces(self.centres[:, None] + self.edge * CUBE)

    def boxes(self):
        return [ab.Box([self.edge] * 3, self.pose @ ab.Pose(centre)) for centre in self.centres]


class Given(ab.Obstacle):
    def __init__(self, pieces, pose=None):
        super().__init__(pose)
        self.pieces = pieces

    def convex_pieces(self):
        return self.pieces


@pytest.fixture
def voxels(rng):
    directions = rng.normal(size=(25, 3))
    centres = 0.65 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return Voxels(centres, pose=ab.Pose([0, 0, 0.25], rng.normal(size=4)))


def test_clearance_agrees_with_coal(arm, coal, voxels, states):
    q = states(101)
    coal.set_scene(ab.Scene(voxels.boxes()))
    expected = np.array([coal.distance(state) for state in q]).clip(0)
    scene = ab.Scene([voxels])
    np.testing.assert_allclose(arm.clearance(q, scene), expected, atol=2e-5)
    np.testing.assert_array_equal(arm.valid(q, scene), expected > 0)


def test_pieces_of_different_sizes_are_the_primitives(arm, rng, states):
    primitives = [ab.Sphere(0.1), ab.Capsule(0.02, 0.4), ab.Box((0.1, 0.2, 0.3)), ab.Sphere(0.001)]
    primitives = [shape.moved(ab.Pose(rng.uniform(0.3, 0.5, 3) * rng.choice([-1, 1], 3))) for shape in primitives]
    vertices = [shape.convex_pieces().vertices[0] + shape.pose.position for shape in primitives]
    union = ab.Scene([Given(ab.ConvexPieces(vertices, [0.1, 0.02, 0.0, 0.001]))], margin=0.02)
    separate = ab.Scene(primitives, margin=0.02)
    q = states(500)
    np.testing.assert_allclose(arm.clearance(q, union), arm.clearance(q, separate), atol=1e-5)
    np.testing.assert_array_equal(arm.valid(q, union), arm.valid(q, separate))


def test_a_piece_is_solid_and_may_be_inside_a_link(arm):
    assert not arm.valid(STRAIGHT, ab.Scene([Voxels([0, 0, 0], edge=3.0)]))
    assert arm.valid(STRAIGHT, ab.Scene([Voxels([RING, [3, 3, 3]], edge=0.002)]))
    assert not arm.valid(STRAIGHT, ab.Scene([Voxels([np.add(RING, [0.06, 0, 0]), [3, 3, 3]], edge=0.002)]))


def test_paths_trajectories_and_ik_avoid_it(arm):
    voxels = Voxels([[0.6, 0.02, 0.24], [0.6, 0.02, 0.4]])
    scene = ab.Scene([voxels])
    boxes = ab.Scene(voxels.boxes())
    start, goal = [-0.6, 0, 0, 0, 0], [0.6, 0, 0, 0, 0]
    plan = arm.plan(start, goal, scene)
    assert len(plan.path) > 2 and arm.valid(plan.interpolated(0.002), boxes).all()
    move = arm.move(start, goal, scene)
    assert move.solved and arm.valid(move.q, boxes).all()
    ik = ab.IK(arm.model, "tip", threads=1)
    assert ik.solve(RING[None], ab.Scene()).solved.all()
    assert not ik.solve(RING[None], ab.Scene([Voxels(RING, edge=0.2)])).solved.any()


def test_the_signed_distance_field_measures_it(rng):
    @K.kernel
    def measure(sdf, points, out):
        out[K.index()] = sdf.distance(Vec3(*(points[K.index(), k] for k in range(3))), 5.0)

    centres, radii = rng.uniform(-1, 1, (40, 3)), rng.uniform(0.05, 0.3, 40)
    scene = ab.Scene([Given(ab.ConvexPieces(centres[:, None], radii))])
    points, out = rng.uniform(-1, 1, (203, 3)).astype(np.float32), np.zeros(203, np.float32)
    measure.launch(203, SignedDistanceField.of_scene(scene, K.Cpu()), points, out)
    np.testing.assert_allclose(out, (np.linalg.norm(points[:, None] - centres, axis=2) - radii).min(1), atol=1e-4)
    assert (out < 0).any()


def test_mpc_measures_it_and_follows_its_changes():
    def cost(world):
        return world.clearance([0.0, 0.0, 0.0], 5.0)

    voxels = Voxels([1, 0, 0], edge=0.2)
    mpc = ab.MPC(ab.load("inverted_pendulum"), cost, 0.1, 2, 8, scene=ab.Scene([voxels]))
    for centres, distance in (([1, 0, 0], 0.9), ([[0, 2, 0], [0, 0, -0.5]], 0.4)):
        voxels.fill(centres)
        mpc.act(time=0.0, qpos=[0, 0], qvel=[0, 0])
        np.testing.assert_allclose(mpc.costs, distance, atol=1e-4)


def test_scenes_follow_its_changes(arm):
    voxels = Voxels([], name="map")
    scene = ab.Scene([voxels])
    assert arm.valid(STRAIGHT, scene)
    voxels.fill([0.5, 0.02, 0.24])
    assert arm.touching(STRAIGHT, scene) == ("fore", "map")
    scene.move("map", ab.Pose([0, 0, 1]))
    assert arm.valid(STRAIGHT, scene)
    voxels.fill([0.5, 0.02, -0.76])  # The scene now holds a moved copy, which follows the original.
    assert arm.touching(STRAIGHT, scene) == ("fore", "map")
    scene["map"].fill([])
    assert arm.valid(STRAIGHT, scene) and len(voxels.centres) == 1


def test_it_can_be_attached(arm, states):
    voxels = Voxels([[0.1, 0, 0], [0.2, 0.05, 0]], pose=ab.Pose([0.05, 0, 0], [1, 0.2, 0, 0]))
    q = states(200)
    scene = ab.Scene([ab.Box((2, 2, 0.1), ab.Pose([0, 0, 0.9]))])
    scene.attach(voxels, "tip")
    for _ in range(2):
        boxes = ab.Scene([ab.Box((2, 2, 0.1), ab.Pose([0, 0, 0.9]))])
        for box in voxels.boxes():
            boxes.attach(box, "tip")
        np.testing.assert_allclose(arm.clearance(q, scene), arm.clearance(q, boxes), atol=1e-5)
        arm.valid(q, scene)  # The tables now hold the old cubes, so only the change can make them stale.
        voxels.fill([[0.3, 0, 0]])


def test_the_viewer_draws_its_pieces(voxels):
    assert trimesh.Trimesh(*obstacle_triangles(voxels), process=False).volume == pytest.approx(25 * 0.08**3, rel=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.Scene([ab.Obstacle()]), "must define convex_pieces"),
        (lambda: ab.Scene([Given(CUBE)]), "must return an ab.ConvexPieces"),
        (lambda: Given(None, pose=[0, 0, 1]), "one ab.Pose"),
        (lambda: ab.ConvexPieces(CUBE), r"pass \[vertices\]"),
        (lambda: ab.ConvexPieces([CUBE * np.nan]), "not finite"),
        (lambda: ab.ConvexPieces([CUBE], -1), "radius"),
        (lambda: ab.ConvexPieces([CUBE], [1, 2]), "each of the 1 pieces"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call()
