"""coal as the oracle for a schedule of picks and places."""

import numpy as np
from problems import Coal

import abreast as ab
from abreast.model.robots.catalogue import find_robot

START, TOOL, FINGER = [0, -0.4, 0, -2.2, 0, 1.8, 0.8], "panda_hand_tcp", "panda_finger_joint1"


def panda_planner():
    return ab.TaskPlanner(ab.Planner(ab.load("panda"), "arm"), ab.Gripper(TOOL, FINGER, 0.08))


def faults(planner, problem, schedule, step=0.004):
    """It follows the items itself: each goes with the tool from a pick to a place."""
    arm, found = planner.planner, []
    coal = Coal(find_robot("panda").path, [*arm.joint_names, FINGER, "panda_finger_joint2"], ignored=arm.ignored_pairs)
    items, poses = {own.name: own for own in problem.items}, {own.name: own.pose for own in problem.items}
    kinematics, q = ab.Kinematics(arm.model, "arm", dtype="float64"), START
    for action, name, move, hold, *_ in schedule.steps:
        scene = ab.Scene(problem.scene.values())
        for other in items.values():
            if action == "place" and other.name == name:
                T_tool_item = kinematics.pose(move.q[0], TOOL).inverse() @ poses[name]
                [scene.attach(shape, TOOL) for shape in other.shapes_at(T_tool_item)]
            else:
                [scene.add(shape) for shape in other.shapes_at(poses[other.name])]
        coal.set_scene(scene, touching={"panda_leftfinger", "panda_rightfinger"})
        states = ab.Plan(True, move.q, "", ()).interpolated(step)
        if action == "place":  # It rests on its support until it has risen.
            heights = kinematics.pose(states, TOOL).position[:, 2]
            states = states[(heights > heights[0] + 1e-4).argmax() :]
            poses[name] = ab.Pose([0, 0, -0.002]) @ kinematics.pose(move.q[-1], TOOL) @ T_tool_item
        found += [f"{action} {name} touches"] * any(coal.collides([*own, hold[FINGER], hold[FINGER]]) for own in states)
        found += [f"{action} {name} jumps"] * (not np.allclose(move.q[0], q, atol=1e-9))
        q = move.q[-1]
    for name, where in problem.goal.items():
        surface = next(own for own in problem.surfaces if own.name == where)
        signs = np.array(np.meshgrid(*[[-0.5, 0.5]] * 3)).reshape(3, -1).T
        corners = np.concatenate(
            [
                (surface.pose.inverse() @ own.pose @ ab.Pose(signs * own.size)).position
                for own in items[name].shapes_at(poses[name])
            ]
        )
        inside = (abs(corners[:, :2]) <= np.divide(surface.size, 2)).all() and abs(corners[:, 2].min()) < 2e-4
        found += [f"{name} is not on {where}"] * (not inside)
    return found
