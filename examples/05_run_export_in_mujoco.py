"""Run an exported walking policy in plain MuJoCo, as a robot's computer would. This program does not import abreast.

abreast export runs/go1
python examples/05_run_export_in_mujoco.py runs/go1/export [FORWARD SIDEWAYS YAW]
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

DOWN = [0, 0, -1]

if len(sys.argv) not in (2, 5):
    sys.exit(__doc__)
folder = Path(sys.argv[1])
command = np.array(sys.argv[2:] or [0.7, 0.0, 0.0], float)
spec = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
policy = onnxruntime.InferenceSession(folder / "policy.onnx")

model = mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, 0)

# The policy moves only some of the joints. Each of them has a position servo of the same name.
joint_names = [spec["joint_names"][index] for index in spec["moved_joints"]]
default_pose = np.take(spec["default_pose"], spec["moved_joints"])
qpos_indices = [model.joint(name).qposadr[0] for name in joint_names]
qvel_indices = [model.joint(name).dofadr[0] for name in joint_names]
servo_indices = [model.actuator(name).id for name in joint_names]


def distance_to_terrain(point):
    """Return how far the terrain is below a point."""
    return mujoco.mj_rayHfield(model, data, model.geom("floor").id, point, DOWN)


def height_scan(heading):
    """Return the base's height above each scan point, less its standing height. The points turn with `heading`."""
    forward_and_left = np.array([heading, [-heading[1], heading[0]]]) / np.linalg.norm(heading)
    # Each ray starts 1 m above the base, so that it also finds ground that is higher than the base.
    origins = [[*data.qpos[:2] + point @ forward_and_left, data.qpos[2] + 1] for point in spec["scan_points"]]
    heights = np.array([distance_to_terrain(origin) - 1 for origin in origins])
    return np.clip(heights - spec["standing_height"], -1, 1)


if spec["scan_points"]:  # The policy was trained on a terrain, so the robot is lifted onto the middle of it.
    mujoco.mj_forward(model, data)
    data.qpos[2] += 10 - distance_to_terrain([0, 0, 10])

action = np.zeros(spec["action_size"])
history = {}
speeds = []  # the forward, sideways and yaw speed after each control step
while data.time < 10.0:
    R_world_base = np.empty((3, 3))
    mujoco.mju_quat2Mat(R_world_base.ravel(), data.qpos[3:7])
    gait_phase = 2 * np.pi * spec["gait_frequency"] * data.time
    readings = {
        "gyro": data.qvel[3:6].copy(),
        "gravity": R_world_base.T @ DOWN,
        "command": command,
        "joint_positions": data.qpos[qpos_indices] - default_pose,
        "joint_velocities": data.qvel[qvel_indices],
        "last_action": action,
        "clock": [np.sin(gait_phase), np.cos(gait_phase)],
        "height_scan": height_scan(R_world_base[:2, 0]),
    }
    # The policy sees the last few readings, newest first. At the start, the first reading fills the whole history.
    for name, reading in readings.items():
        earlier = history.get(name, [reading] * spec["history"])
        history[name] = [reading, *earlier[:-1]]
    observation = np.concatenate([np.ravel(history[term["name"]]) for term in spec["observations"]])

    action = policy.run(["actions"], {"observations": observation[None].astype(np.float32)})[0][0]
    data.ctrl[servo_indices] = default_pose + spec["action_scale"] * action
    mujoco.mj_step(model, data, round(1 / (spec["rate_hz"] * model.opt.timestep)))
    forward, sideways, _ = R_world_base.T @ data.qvel[:3]
    speeds.append([forward, sideways, data.qvel[5]])

print(f"commanded {command}, walked {np.mean(speeds, axis=0).round(2)} (m/s, m/s, rad/s)")
print(f"after {data.time:.0f} s it is at {data.qpos[:3].round(2)}")
