"""Empty bins of loose parts under physics, with nothing but a depth camera to say where the parts are.

docs/bin-picking.md explains each step. Pass --view to watch.
"""

import sys

import numpy as np
import trimesh

import abreast as ab

BIN = np.array([0.5, -0.15, 0.0])  # the middle of each container's floor
TOTE = np.array([0.35, 0.42, 0.0])
TOTE_SIZE = (0.26, 0.26)
LONGEST_PART = 0.075
HEAVIEST_PART = 0.3
LIMITS = ab.Limits(max_acceleration=6.0, max_jerk=100.0, max_torque=True)
CAMERA = ab.RayCamera(
    "world", ab.Pose([*BIN[:2], 0.9], [1, 0, 1, 0]), width=200, height=240, field_of_view=0.46, noise=0.0005
)


def container(floor, rim, height, wall=0.006):
    """Return the vertices and triangles of an open box. `floor` and `rim` are its inner lengths at those levels."""
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2
    rings = [(floor, 0), (rim, height), (np.add(rim, 2 * wall), height), (np.add(floor, 2 * wall), -wall)]
    vertices = np.concatenate([np.c_[corners * size, np.full(4, z)] for size, z in rings])
    sides = [[r + k, r + k + 4, r + (k + 1) % 4 + 4, r + (k + 1) % 4] for r in (0, 4, 8) for k in range(4)]
    return vertices, trimesh.geometry.triangulate_quads([[0, 1, 2, 3], [15, 14, 13, 12], *sides])


def build_cell(robot, gripper, start, bin_mesh=None):
    """Return the one description that the planner and the simulation share."""
    bin_mesh = bin_mesh or container((0.24, 0.32), (0.34, 0.42), 0.09)  # A file's name works too.
    scene = ab.Scene(
        [
            ab.Box((0.7, 1.2, 0.04), ab.Pose([0.52, 0.1, -0.026]), name="table"),
            ab.Mesh(bin_mesh, ab.Pose(BIN), name="bin"),
            ab.Mesh(container(TOTE_SIZE, TOTE_SIZE, 0.12), ab.Pose(TOTE), name="tote"),
        ]
    )
    nut = trimesh.creation.cylinder(0.022, 0.025, sections=6)
    bracket = [ab.Box((0.06, 0.03, 0.015)), ab.Box((0.015, 0.03, 0.025), ab.Pose([0.0225, 0, 0.02]))]
    shapes = {
        "block": [ab.Box((0.06, 0.035, 0.025))],
        "cube": [ab.Box((0.035, 0.035, 0.035))],
        "roller": [ab.Cylinder(0.016, 0.06)],
        "nut": [ab.Mesh((nut.vertices, nut.faces))],
        "bracket": bracket,
        "bar": [ab.Box((0.07, 0.02, 0.02))],
        "puck": [ab.Cylinder(0.023, 0.02)],
        "slab": [ab.Box((0.055, 0.045, 0.016))],
    }
    friction = 0.7, 0.005, 0.0005  # With no rolling friction, the roller would never come to rest.
    parts = [ab.Item(name, shapes[name], mass=0.12, friction=friction) for name in shapes]
    return ab.Cell(robot, scene, parts, gripper, start=start, threads=1)


def scene_while_carrying(cell):
    """The camera does not say which part is held, so the planner carries a ball that would contain any of them."""
    scene = cell.scene
    ball = ab.Sphere(LONGEST_PART, name="part")
    scene.attach(ball, cell.gripper.tool, touching=cell.fingers.hand_links, mass=HEAVIEST_PART)
    return scene


def plan_pick(cell, sampler, loaded, parts, q, seed):
    """Return the commands that take one of the parts in the cloud to the tote, or None if there is no way."""
    planner, tool = cell.planner, cell.gripper.tool
    grasps = sampler.sample(parts, seed=seed)
    if not grasps:
        return None
    reach = planner.move(q, grasps.goal, grasps.scene, grasps.hold, tool=tool, approach=0.06, limits=LIMITS, seeds=0)
    if not reach:
        return None

    closed = cell.hold_at(grasps.widths[reach.goal_index])
    up = [0, 0, 0.2]
    lift = planner.move(
        reach.q[-1], {tool: ab.Pose(up) @ grasps.poses[reach.goal_index]}, cell.scene, closed, retreat=up, limits=LIMITS
    )
    if not lift:
        return None

    spot = np.random.default_rng(seed).uniform(-0.05, 0.05, 2)  # Parts dropped on one spot would build a tower.
    goal = ab.PoseGoal({tool: ab.Pose([*TOTE[:2] + spot, 0.19], [0, 1, 0, 0])}, free_axis="z")
    carry = planner.move(lift.q[-1], goal, loaded, closed, limits=LIMITS)
    if not carry:
        return None
    return [ab.Grip(grasps.opening), reach, ab.Grip(0.0), lift, carry, ab.Grip(cell.gripper.opening), ab.Pause(0.2)]


def empty_bins(cell, sim, sampler, rounds=16, watch=None):
    """Pick in every world until the camera sees no parts. Return how many picks each world tried."""
    follower = cell.follower(sim)
    loaded = scene_while_carrying(cell)
    picks = np.zeros(sim.worlds, int)
    for attempt in range(rounds):
        programs = []
        parts_are_left = False
        for image, q in zip(ab.depth_frames(sim, "camera"), cell.configuration(sim), strict=True):
            parts = sampler.foreground(image.cloud(radius=0.002).cropped(BIN - 0.25, BIN + 0.25), q)
            sees_parts = len(parts.points) > 20
            parts_are_left |= sees_parts
            tries = (plan_pick(cell, sampler, loaded, parts, q, seed=3 * attempt + k) for k in range(3 * sees_parts))
            programs.append(next(filter(None, tries), None))
        if not parts_are_left:
            break
        follower.run_each(programs, watch=watch)
        picks += [program is not None for program in programs]
    return picks


def fill_bins(cell, sim, seed):
    """Drop the parts into each world's bin, and let them come to rest."""
    sim.reset("start")
    cell.scatter(sim, BIN, (0.12, 0.18), seed)
    sim.step(round(2.0 / cell.model.timestep))


def arrived(cell, sim):
    """Return whether each part lies in the tote, with shape (worlds, parts)."""
    offsets = np.stack([sim.pose(part.name).position - TOTE for part in cell.items], axis=1)
    return (abs(offsets) < [TOTE_SIZE[0] / 2, TOTE_SIZE[1] / 2, 0.12]).all(-1)


def panda_cell(bin_mesh=None):
    gripper = ab.Gripper("panda_hand_tcp", "panda_finger_joint1", opening=0.08, depth=0.025)
    return build_cell(ab.load("panda"), gripper, [0.9, -0.2, 0, -2.0, 0, 1.8, 0.8], bin_mesh)


if __name__ == "__main__":
    cell = panda_cell()
    sim = cell.sim(worlds=4, sensors={"camera": CAMERA})
    if "--view" in sys.argv:
        print(ab.Viewer(sim).url)
    fill_bins(cell, sim, seed=0)
    picks = empty_bins(cell, sim, ab.GraspSampler(cell))
    print(f"{arrived(cell, sim).sum()} of {sim.worlds * len(cell.items)} parts arrived, in {picks.sum()} picks.")
    assert arrived(cell, sim).all()
