"""Add a kind of obstacle, a torus, and plan a ball through its hole. The distances are checked by their closed form."""

from dataclasses import dataclass

import mujoco
import numpy as np

import abreast as ab


@dataclass(frozen=True)
class Torus(ab.Obstacle):
    """A ring about the z axis, with a tube of radius `minor` around a circle of radius `major`."""

    major: float
    minor: float
    pose: ab.Pose | None = None
    name: str | None = None

    def convex_pieces(self):
        # A chain of capsules follows the circle. Each is thicker by its chord's sagitta, so they contain the torus.
        count = 128
        angles = np.linspace(0, 2 * np.pi, count + 1)
        circle = self.major * np.c_[np.cos(angles), np.sin(angles), np.zeros(count + 1)]
        sagitta = self.major * (1 - np.cos(np.pi / count))
        return ab.ConvexPieces(np.stack([circle[:-1], circle[1:]], axis=1), radius=self.minor + sagitta)


# The robot is a ball on three slides, so its configuration is the ball's position.
BALL = 0.05
slides = "".join(f'<joint type="slide" axis="{axis}" range="-0.5 0.5"/>' for axis in ("1 0 0", "0 1 0", "0 0 1"))
xml = f'<mujoco><worldbody><body name="ball">{slides}<geom size="{BALL}"/></body></worldbody></mujoco>'
planner = ab.Planner(ab.load(mujoco.MjSpec.from_string(xml)))

torus = Torus(major=0.4, minor=0.3, name="ring")
scene = ab.Scene([torus])


def true_clearance(positions):
    x, y, z = positions.T
    return np.hypot(np.hypot(x, y) - torus.major, z) - torus.minor - BALL


positions = np.random.default_rng(0).uniform(-0.5, 0.5, (1000, 3))
error = planner.clearance(positions, scene) - true_clearance(positions).clip(0)
print(f"The clearance is within {1000 * abs(error).max():.2f} mm of the closed form.")
assert error.min() > -3e-4 and error.max() < 1e-5  # It errs only on the safe side.

plan = planner.plan([0.3, 0.0, -0.45], [0.3, 0.0, 0.45], scene)
assert plan.solved, plan.reason
least = true_clearance(plan.interpolated(0.0005)).min()
print(f"The path has {len(plan.path)} waypoints, and passes the ring with {1000 * least:.1f} mm to spare.")
assert least > 0
