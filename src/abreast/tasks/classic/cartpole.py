"""Balancing a pole on a cart, with the constants and terminations of Barto, Sutton and Anderson (1983).

Unlike theirs, the action is continuous: a force of up to 10 N either way.
"""

import math
from typing import Any

import mujoco

from abreast.env.parts.terms import Reward, Term
from abreast.env.symmetry import Mirror, Symmetry
from abreast.env.task import Task
from abreast.env.world import World
from abreast.geometry.pose import Pose
from abreast.kernel import Condition
from abreast.model.io.load import load
from abreast.sim.sensors.ray_sensors import RayCamera
from abreast.tasks.definition import define_task

# The green capsule is a sloping backdrop, from which a camera on the cart can tell where the cart is.
_MJCF = """
<mujoco model="cartpole">
  <option timestep="0.02" gravity="0 0 -9.8"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom type="capsule" fromto="-2.7 0 0.3 2.7 0 0.3" size="0.015"/>
    <geom type="capsule" fromto="-4 0.4 0.2 4 0.4 1.4" size="0.15" rgba="0.1 0.6 0.2 1"/>
    <body name="cart" pos="0 0 0.3">
      <joint name="slider" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.08" mass="1" rgba="0.2 0.3 0.7 1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0"/>
        <inertial pos="0 0 0.5" mass="0.1" diaginertia="0.00833333 0.00833333 0.0001"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.08" rgba="0.9 0.2 0.1 1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor name="push" joint="slider" gear="10" ctrlrange="-1 1"/></actuator>
</mujoco>"""
_PPO = {
    "samples": 400_000,
    "worlds": 128,
    "steps": 32,
    "hidden": (32, 32),
    "discount": 0.98,
    "entropy": 0.0,
    "reward_scale": 0.1,
}
_RECURRENT_PPO = _PPO | {"memory": 32, "worlds": 256, "minibatches": 4}
# With pixels, a policy mostly fails by drifting off the track. That takes hundreds of steps, so its horizon is long.
_PIXELS_PPO = _PPO | {"hidden": (64,), "epochs": 2, "discount": 0.995, "reward_scale": 0.03}
_SAC = {
    "samples": 300_000,
    "worlds": 64,
    "hidden": (64, 64),
    "discount": 0.995,
    "batch": 256,
    "n_step": 8,
    "reward_scale": 0.1,
}
_POSITIONS: dict[str, Term] = {"positions": lambda world: world.qpos}
_VELOCITIES: dict[str, Term] = {"velocities": lambda world: world.qvel}
_SYMMETRY = Symmetry(Mirror([-1]), {"positions": Mirror([-1, -1]), "velocities": Mirror([-1, -1])})


def from_state(name: str) -> Task:
    """A cart keeps a pole upright for 500 steps."""
    return _cartpole(name, observations=_POSITIONS | _VELOCITIES, symmetry=_SYMMETRY)


def without_velocity(name: str) -> Task:
    """The same, from positions alone, so that the policy needs a memory."""
    return _cartpole(name, observations=_POSITIONS, privileged=_VELOCITIES, symmetry=_SYMMETRY)


def from_pixels(name: str) -> Task:
    """The same, from the last two pictures of a camera that rides beside the cart."""
    T_cart_camera = Pose([0, -2.0, 0.6], [math.sqrt(0.5), 0, 0, math.sqrt(0.5)])
    camera = RayCamera("cart", T_cart_camera, width=16, height=16, field_of_view=0.5, colour=True, far=4.0)
    return _cartpole(
        name, sensors={"camera": camera}, images={"camera": "rgb"}, history=2, privileged=_POSITIONS | _VELOCITIES
    )


def _start(world: World) -> None:
    qpos = world.random.uniforms(2, -0.05, 0.05)
    qvel = world.random.uniforms(2, -0.05, 0.05)
    world.qpos = qpos
    world.qvel = qvel


def _fallen(world: World) -> Condition:
    """Return whether the cart has left the track, or the pole leans by more than 12°."""
    return (abs(world.qpos[0]) > 2.4) | (abs(world.qpos[1]) > math.radians(12))


def _cartpole(name: str, **fields: Any) -> Task:
    """Return the balancing task. `fields` are the fields of `Task` that say what the policy and the critic see."""
    return Task(
        name=name,
        model=load(mujoco.MjSpec.from_string(_MJCF)),
        episode_seconds=10.0,
        resets={"noise": _start},
        rewards={"alive": Reward(lambda world: 1.0)},
        terminations={"fall": _fallen},
        sac=_SAC,
        **fields,
    )


CARTPOLE = define_task(from_state, ppo=_PPO)
CARTPOLE_NO_VELOCITY = define_task(without_velocity, ppo=_RECURRENT_PPO)
CARTPOLE_PIXELS = define_task(from_pixels, ppo=_PIXELS_PPO)
