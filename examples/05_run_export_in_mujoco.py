"""Run an exported walking policy in plain MuJoCo, as a robot's computer would. It does not import abreast.

abreast export runs/go1
python examples/05_run_export_in_mujoco.py runs/go1/export [FORWARD SIDEWAYS YAW]
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

if len(sys.argv) not in (2, 5):
    sys.exit(__doc__)
folder, command = Path(sys.argv[1]), np.array(sys.argv[2:] or [0.7, 0.0, 0.0], float)
spec = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
policy = onnxruntime.InferenceSession(folder / "policy.onnx")

model = mujoco.MjModel.from_binary_path(str(folder / "scene.mjb"))
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, 0)
names = [spec["joint_names"][k] for k in spec["moved_joints"]]
joints, standing = [model.joint(name) for name in names], np.take(spec["default_pose"], spec["moved_joints"])
positions, velocities = [joint.qposadr[0] for joint in joints], [joint.dofadr[0] for joint in joints]
servos = [model.actuator(name).id for name in names]


def height_scan(forward):
    ways = np.array([forward, [-forward[1], forward[0]]]) / np.linalg.norm(forward)
    starts = [[*data.qpos[:2] + point @ ways, data.qpos[2] + 1] for point in spec["scan_points"]]
    depths = [mujoco.mj_rayHfield(model, data, model.geom("floor").id, start, [0, 0, -1]) for start in starts]
    return np.clip(np.array(depths) - 1 - spec["standing_height"], -1, 1)


if spec["scan_points"]:  # It stands on the terrain's middle.
    mujoco.mj_forward(model, data)
    data.qpos[2] += 10 - mujoco.mj_rayHfield(model, data, model.geom("floor").id, [0, 0, 10], [0, 0, -1])

action, past, speeds = np.zeros(spec["action_size"]), {}, []
while data.time < 10.0:
    to_world = np.empty((3, 3))
    mujoco.mju_quat2Mat(to_world.ravel(), data.qpos[3:7])
    phase = 2 * np.pi * spec["gait_frequency"] * data.time
    readings = {
        "gyro": data.qvel[3:6].copy(),
        "gravity": to_world.T @ [0, 0, -1],
        "command": command,
        "joint_positions": data.qpos[positions] - standing,
        "joint_velocities": data.qvel[velocities],
        "last_action": action,
        "clock": [np.sin(phase), np.cos(phase)],
        "height_scan": height_scan(to_world[:2, 0]),
    }
    for name, now in readings.items():  # The newest comes first. At the start, the present stands in for the past.
        past[name] = [now, *past.get(name, [now] * spec["history"])][: spec["history"]]
    observation = np.concatenate([np.ravel(past[term["name"]]) for term in spec["observations"]])
    action = policy.run(["actions"], {"observations": observation[None].astype(np.float32)})[0][0]
    data.ctrl[servos] = standing + spec["action_scale"] * action
    mujoco.mj_step(model, data, round(1 / (spec["rate_hz"] * model.opt.timestep)))
    speeds.append([*(to_world.T @ data.qvel[:3])[:2], data.qvel[5]])

print(f"commanded {command}, walked {np.mean(speeds, axis=0).round(2)} (m/s, m/s, rad/s)")
print(f"after {data.time:.0f} s it is at {data.qpos[:3].round(2)}")
