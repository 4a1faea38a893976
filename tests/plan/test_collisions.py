"""Validity and clearance, against coal and closed forms."""

import numpy as np
import pytest
import trimesh
from problems import load

import abreast as ab
from abreast.plan.collision.bounds.mesh_bounds import mesh_bounds
from abreast.plan.collision.tables import NODE

STRAIGHT = np.zeros(5)  # The ring's centre is then at RING, and its axis along (0, 0, 1).
RING = np.array([0.76, 0.02, 0.24])


def test_states_agree_with_coal(arm, coal, clutter, states, device):
    planner = arm if device == "cpu" else ab.Planner(arm.model, device=device)
    for round_ in range(3):
        scene, q = clutter(), states(301)
        if round_:
            scene.attach(ab.Cylinder(0.01, 0.3, ab.Pose([0.02, 0, 0.1])), "tip")
        coal.set_scene(scene)
        expected = np.array([coal.distance(state) for state in q])
        valid, clearance = planner.valid(q, scene), planner.clearance(q, scene)
        # coal takes a mesh as hollow, so it misses what is wholly inside one.
        inside = ~valid & (expected > 2e-5)
        assert 0.1 < valid.mean() < 0.9 and inside.mean() < 0.01 and (expected[valid] > 0).all()
        np.testing.assert_allclose(clearance[~inside], expected[~inside].clip(0), atol=2e-5)


def test_the_margin_applies_to_obstacles(arm, clutter, states):
    scene, q = clutter(), states(500)
    free, clearance = arm.valid(q), arm.clearance(q, scene, own=False)
    scene.margin = 0.03
    np.testing.assert_array_equal(arm.valid(q, scene), free & (clearance > 0.03))


@pytest.mark.parametrize(("radius", "free"), [(0.0440, True), (0.0446, False)])
def test_a_peg_passes_through_the_ring_with_half_a_millimetre_to_spare(arm, radius, free):
    assert arm.valid(STRAIGHT, ab.Scene([ab.Cylinder(radius, 0.2, ab.Pose(RING))])) == free  # The bore is 44.45 mm.


def test_what_is_wholly_inside_a_link_collides(arm, rng):
    ring = trimesh.creation.torus(0.06, 0.015, 20, 10)
    points = rng.uniform(-0.08, 0.08, (4000, 3)) * [1, 1, 0.2]
    depth = 0.015 - np.hypot(np.hypot(*points.T[:2]) - 0.06, points[:, 2])
    outside, inside = points[(depth < -0.001) & (points[:, 0] > -0.04)], points[depth > 0.002]
    assert len(inside) > 500 and ring.is_watertight
    assert arm.valid(STRAIGHT, ab.Scene([ab.PointCloud(outside, 1e-4, ab.Pose(RING))]))
    for point in inside[:40]:
        assert not arm.valid(STRAIGHT, ab.Scene([ab.PointCloud([*outside[:50], point], 1e-4, ab.Pose(RING))]))
    assert not len(arm.without_robot(ab.PointCloud(inside + RING, 0.0), STRAIGHT, padding=0.0).points)


def test_a_cloud_is_its_points(arm, rng, states):
    points, q, pose = rng.uniform(-1, 1, (333, 3)), states(203), ab.Pose([0.1, 0, 0.2], [1, 2, 3, 4])
    cloud = ab.PointCloud(np.insert(points, [0, 7], [[np.nan, 0, 0], [0, np.inf, 0]], axis=0), 0.02, pose)
    balls = ab.Scene([ab.Sphere(0.02, pose @ ab.Pose(point)) for point in points])
    np.testing.assert_allclose(arm.clearance(q, ab.Scene([cloud])), arm.clearance(q, balls), atol=5e-6)
    np.testing.assert_array_equal(arm.valid(q, ab.Scene([cloud])), arm.valid(q, balls))
    world = (pose @ ab.Pose(points)).position
    assert len(cloud.cropped([0, -9, -9], [9, 9, 0.5]).points) == ((world[:, 0] > 0) & (world[:, 2] < 0.5)).sum()
    assert arm.valid(STRAIGHT, ab.Scene([ab.PointCloud(np.full((4, 4, 3), np.nan))]))


def test_the_robot_is_cleared_from_a_cloud(arm, rng):
    points, held = rng.uniform([-0.2, -0.2, -0.1], [1, 0.2, 0.5], (301, 3)).astype(np.float32), ab.Scene()
    held.attach(ab.Box((0.1, 0.3, 0.3)), "tip")
    scenes = [ab.Scene([ab.Sphere(0.005, ab.Pose(point))]) for point in points]
    for scene in scenes:
        scene.attach(held["box 0"], "tip")
    far = np.array([arm.clearance(STRAIGHT, scene, own=False) > 0.04 for scene in scenes])
    assert 0.5 < far.mean() < 0.9
    np.testing.assert_array_equal(
        arm.without_robot(ab.PointCloud(points), STRAIGHT, held, padding=0.04).points, points[far]
    )


def test_more_candidate_pairs_than_there_is_room_for(arm):
    beads = [ab.Sphere(0.001, ab.Pose([0, 0, z] + RING)) for z in np.linspace(-0.01, 0.01, 300)]  # noqa: RUF005
    assert arm.valid(STRAIGHT, ab.Scene(beads))
    assert arm.touching(STRAIGHT, ab.Scene([*beads, ab.Sphere(0.045, ab.Pose(RING), "last")])) == ("ring", "last")


def test_a_scene_is_edited_between_queries(arm):
    scene = ab.Scene([ab.Box((0.2, 0.2, 0.01), ab.Pose(RING), name="card")])
    assert arm.touching(STRAIGHT, scene)[1] == "card"
    scene.allow("card", ["ring", "wrist"])
    assert arm.valid(STRAIGHT, scene)
    scene.move("card", ab.Pose([0.5, 0, 0.24]))
    assert arm.touching(STRAIGHT, scene) == ("fore", "card")
    scene.attach("card", "tip", ab.Pose([0, 0, 0]))
    scene.add(ab.Sphere(0.01, ab.Pose([0.09, 0.09, 0] + RING), "ball"))  # noqa: RUF005
    assert arm.touching(STRAIGHT, scene) == ("card", "ball")
    scene.allow("ball", ["card"])
    assert arm.valid(STRAIGHT, scene)
    scene.allow("card", [])
    assert set(arm.touching(STRAIGHT, scene)) == {"card", "wrist"}
    scene.detach("card", ab.Pose([0, 0, 2]))
    assert arm.valid(STRAIGHT, scene) and scene.remove("ball").radius == 0.01 and list(scene) == ["card"]


def test_a_room_is_hollow_and_a_block_is_solid(arm):
    box = trimesh.creation.box([3, 3, 3])
    assert arm.valid(STRAIGHT, ab.Scene([ab.Mesh((box.vertices, box.faces[:, ::-1]))]))
    assert not arm.valid(STRAIGHT, ab.Scene([ab.Mesh((box.vertices, box.faces))]))


@pytest.mark.parametrize("seed", range(4))
def test_every_bound_holds_the_triangles_below_it(seed):
    rng = np.random.default_rng(seed)
    mesh = trimesh.creation.icosphere(2)
    vertices = mesh.vertices * rng.uniform(0.02, 0.3, 3) * (1 + 0.3 * (seed % 2) * rng.random((len(mesh.vertices), 1)))
    nodes, rows, spheres = mesh_bounds(ab.Mesh((vertices, mesh.faces)).mesh)
    directions = trimesh.creation.icosphere(3).vertices

    def heights(k):
        node = nodes[k]
        corners = rows[int(node[NODE.vertex]) :][: int(node[NODE.vertex_rows])].reshape(-1, 3)
        box = directions @ node[NODE.centre] + abs(directions @ node[NODE.axes].reshape(3, 3).T) @ node[NODE.half]
        bound = (directions @ corners.T).max(1) if len(corners) else box
        below = [heights(k + int(node[NODE.child]) + j) for j in range(int(node[NODE.children]))]
        truth = np.max(below, axis=0) if below else bound
        assert (bound <= box + 1e-6).all() and (truth <= bound + node[NODE.ball] + 1e-6).all()
        return truth

    np.testing.assert_allclose(heights(0), (directions @ vertices.T).max(1), atol=1e-6)
    assert len(spheres) and (directions @ spheres[:, :3].T + spheres[:, 3] <= heights(0)[:, None] + 1e-6).all()


def test_pairs_are_derived_without_an_srdf(arm, arm_file):
    assert set(arm.ignored_pairs.values()) == {"neighbours"} and len(arm.ignored_pairs) == 5
    path = arm_file.with_name("fat.urdf")
    path.write_text(arm_file.read_text().replace('radius="0.08" length="0.1"', 'radius="0.08" length="0.6"'))
    assert "touch at rest" in ab.Planner(load(path)).ignored_pairs[frozenset(("base", "upper"))]
    pairs = "".join(f'<disable_collisions link1="{a}" link2="{b}"/>' for a, b in arm.ignored_pairs)
    path.with_suffix(".srdf").write_text(f'<robot name="arm">{pairs}</robot>')
    with pytest.warns(ab.AbreastWarning, match="'base' and 'upper' always touch"):
        ab.Planner(load(path))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda arm: ab.Box((1, 2)), "A box has three"),
        (lambda arm: ab.Sphere(-1.0), "not negative"),
        (lambda arm: ab.Cylinder(0.1, np.nan), "finite"),
        (lambda arm: ab.Box((1, 1, 1), [0, 0, 1]), "one ab.Pose"),
        (lambda arm: ab.Mesh("no.stl"), "no.stl"),
        (lambda arm: ab.Mesh((np.eye(3), [[0, 1, 3]])), "index them"),
        (lambda arm: ab.PointCloud(np.zeros((3, 5))), "shape"),
        (lambda arm: ab.Scene([ab.Sphere(1, name="a")] * 2), "already has"),
        (lambda arm: ab.Scene([ab.Sphere(1, name="ball")]).move("bal", ab.Pose()), "Did you mean 'ball'"),
        (lambda arm: ab.Scene(margin=-0.1), "0 or more"),
        (lambda arm: arm.valid(np.zeros(4)), "5 values"),
        (lambda arm: arm.valid([np.nan] * 5), "not finite"),
        (lambda arm: arm.valid(STRAIGHT, [ab.Sphere(1)]), "ab.Scene"),
        (
            lambda arm: ((scene := ab.Scene()).attach(ab.Sphere(0.1), "tips"), arm.valid(STRAIGHT, scene)),
            "Did you mean 'tip'",
        ),
        (lambda arm: ab.Planner(arm.model, ignore=[("base", "uper")]), "Did you mean 'upper'"),
        (lambda arm: ab.Planner(arm.model, ["pan"]).valid([0], hold={"reach": 0.5}), "range is 0 to 0.15"),
    ],
)
def test_mistakes_are_named_and_do_no_harm(arm, call, message):
    with pytest.raises(ab.AbreastError, match=message):
        call(arm)
    assert arm.valid(STRAIGHT) and arm.valid(np.zeros((0, 5))).shape == (0,)
