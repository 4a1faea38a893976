import numpy as np
import pytest
import trimesh
from problems import Coal, load

import abreast as ab

ARM = """<robot name="arm">
<link name="base"><collision><geometry><cylinder radius="0.08" length="0.1"/></geometry></collision></link>
<link name="turret"><collision><origin xyz="0 0 0.1"/><geometry><box size="0.08 0.1 0.16"/></geometry></collision></link>
<link name="upper"><collision><origin xyz="0.17 0 0" rpy="0 1.5708 0"/><geometry><mesh filename="egg.stl"/></geometry></collision></link>
<link name="fore"><collision><origin xyz="0.15 0 0" rpy="0 1.5708 0"/><geometry><cylinder radius="0.025" length="0.3"/></geometry></collision></link>
<link name="wrist"><collision><geometry><sphere radius="0.03"/></geometry></collision>
<collision><origin xyz="0.03 0 0"/><geometry><sphere radius="0.02"/></geometry></collision></link>
<link name="ring"><collision><origin xyz="0.11 0 0"/><geometry><mesh filename="ring.stl"/></geometry></collision></link>
<link name="tip"/>
<joint name="pan" type="continuous"><parent link="base"/><child link="turret"/><origin xyz="0 0 0.04"/><axis xyz="0 0 1"/><limit effort="1" velocity="1"/></joint>
<joint name="lift" type="revolute"><parent link="turret"/><child link="upper"/><origin xyz="0 0 0.2"/><axis xyz="0 1 0"/><limit lower="-2" upper="1" effort="1" velocity="1"/></joint>
<joint name="elbow" type="revolute"><parent link="upper"/><child link="fore"/><origin xyz="0.35 0.02 0"/><axis xyz="0 1 0"/><limit lower="-2.9" upper="2.9" effort="1" velocity="1"/></joint>
<joint name="reach" type="prismatic"><parent link="fore"/><child link="wrist"/><origin xyz="0.3 0 0"/><limit lower="0" upper="0.15" effort="1" velocity="1"/></joint>
<joint name="flap" type="revolute"><parent link="wrist"/><child link="ring"/><axis xyz="0 1 1"/><limit lower="-2" upper="2" effort="1" velocity="1"/></joint>
<joint name="tip" type="fixed"><parent link="ring"/><child link="tip"/><origin xyz="0.11 0 0"/></joint>
</robot>"""


@pytest.fixture(scope="session")
def arm_file(tmp_path_factory):
    """Every kind of joint and shape: a convex mesh, and a ring that is not."""
    folder = tmp_path_factory.mktemp("arm")
    trimesh.creation.icosphere(2).apply_scale([0.04, 0.05, 0.19]).export(folder / "egg.stl")
    trimesh.creation.torus(0.06, 0.015, 20, 10).export(folder / "ring.stl")
    (folder / "arm.urdf").write_text(ARM)
    return folder / "arm.urdf"


@pytest.fixture(scope="session")
def arm(arm_file):
    return ab.Planner(load(arm_file), threads=1)


@pytest.fixture(scope="session")
def panda():
    return ab.Planner(ab.load("panda"), "arm", threads=1)


@pytest.fixture
def coal(arm, arm_file):
    pytest.importorskip("pinocchio")
    return Coal(arm_file, arm.joint_names, ignored=arm.ignored_pairs)


@pytest.fixture
def states(rng):
    return lambda count: rng.uniform([-3, -2, -2.9, 0, -2], [3, 1, 2.9, 0.15, 2], (count, 5))


@pytest.fixture
def clutter(rng, arm):
    """Makes scenes with every kind of obstacle, of which some are a millimetre thin."""

    def pose():
        direction = rng.normal(size=3)
        return ab.Pose(direction / np.linalg.norm(direction) * rng.uniform(0.45, 0.8) + [0, 0, 0.3], rng.normal(size=4))

    def scene():
        hoop, shapes = trimesh.creation.torus(0.12, 0.004, 16, 5), []
        for _ in range(2):
            shapes += [
                ab.Box(rng.uniform(0.05, 0.3, 3), pose()),
                ab.Box((0.3, 0.2, 0.001), pose()),
                ab.Sphere(rng.uniform(0.001, 0.1), pose()),
            ]
            shapes += [ab.Cylinder(rng.uniform(0.02, 0.1), 0.2, pose()), ab.Capsule(0.001, 0.4, pose())]
        made = ab.Scene([*shapes, ab.Mesh((hoop.vertices, hoop.faces), pose())])
        return made if arm.valid([0, -1.57, 0, 0, 0], made) else scene()

    return scene
