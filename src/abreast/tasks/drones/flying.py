"""What the drones' tasks share: the vehicle, its actions, and what it feels of its own flight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.env.task import Reward, Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar
from abreast.model.io.load import load, name_or_absolute_path
from abreast.model.model import Model
from abreast.settings import require
from abreast.sim.rigid.physics import RigidPhysics
from abreast.tasks.terms import action_change, in_box, shortened

CONTROLS = ("rotors", "rates", "attitude", "velocity")


@dataclass(frozen=True)
class DroneConfig:
    robot: str = "crazyflie"
    """A multirotor's name, or the file that its save() wrote."""
    control: str = "rates"
    """What the actions set: rotors, rates, attitude or velocity."""
    wind: float = 0.0
    """The standard deviation of level gusts, in m/s."""
    thrust_spread: float = 0.05
    """In each episode, each rotor is stronger or weaker by up to this share."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "robot", name_or_absolute_path(self.robot))
        require(self.control in CONTROLS, "control", self.control, f"one of {', '.join(CONTROLS)}")
        require(self.wind >= 0, "wind", self.wind, "zero or more")
        require(0 <= self.thrust_spread < 1, "thrust_spread", self.thrust_spread, "from 0 to below 1")


def airframe(robot: str, floor: bool = True, timestep: float | None = None) -> Model:
    model = load(robot, floor=floor, timestep=timestep)
    if len(RigidPhysics(model).fleet.airframes) != 1:
        raise AbreastError(f"This task needs one multirotor, such as 'crazyflie', and {model.name!r} is not one.")
    return model


class Drones:
    """The multirotors of a model, which are all alike. Terms act on `world.agent`'s."""

    def __init__(self, model: Model, config: DroneConfig) -> None:
        self.model, self.config, physics = model, config, RigidPhysics(model, control=config.control)
        frames, mj = physics.fleet.airframes, physics.rigid_model.mujoco
        self.links = [model.tree.links[own.link].name for own in frames]
        self._joints = [model.tree.joints_of[own.link][0] for own in frames]
        self._rotors = len(frames[0].rotors)
        self._controls = len(physics.ctrl_names) // len(frames)
        weight = 9.81 * physics.fleet.carried_mass(frames[0].link)
        self._hover, self._top = mj.key_act[0, : self._rotors], mj.actuator_ctrlrange[: self._rotors, 1]
        self._scaling = {  # what each action means, as an offset and a scale
            "rotors": np.c_[self._hover, np.minimum(self._top - abs(self._hover), abs(self._hover).max())].tolist(),
            "rates": [(weight, weight), (0.0, 6.0), (0.0, 6.0), (0.0, 3.0)],
            "attitude": [(weight, weight), (0.0, 0.7), (0.0, 0.7), (0.0, 0.5)],
            "velocity": [(0.0, 3.0), (0.0, 2.0), (0.0, 1.0), (0.0, 0.5)],
        }[config.control]

    def link(self, world: World) -> str:
        return self.links[world.agent]

    def position(self, world: World) -> Vec3:
        return world.pose(self.link(world)).position

    def felt(self, world: World, vector: Vec3, most: float = math.inf) -> Vec3:
        """In the body's axes."""
        own = world.pose(self.link(world)).rotation.apply_transposed(vector)
        return own if most == math.inf else shortened(own, most)

    def launch(
        self, world: World, number: int, position: Vec3, velocity: Vec3, upset: float, yaw: Scalar = None
    ) -> None:
        """`upset` is the most that it is tilted, in radians, and the most that it is turning, in rad/s."""
        qpos, qvel, placed = list(world.qpos), list(world.qvel), self._joints[number]
        roll, pitch, heading = world.random.uniforms(3, -1.0, 1.0)
        turn = Quat.from_rpy(upset * roll, upset * pitch, math.pi * heading if yaw is None else yaw)
        qpos[placed.positions] = [*position, *turn]
        qvel[placed.dofs.start : placed.dofs.stop] = [*velocity, *in_box(world, upset)]
        world.qpos, world.qvel = qpos, qvel

    def task(self, name: str, *, dt: float = 0.02, **fields: Any) -> Task:
        """With the drones' own actions, observations and randomisation, and then `fields`."""
        config = self.config
        own: dict[str, Any] = {
            "observations": {
                "up": lambda world: self.felt(world, Z),
                "velocity": lambda world: world.velocity(self.link(world), "local"),
                **({} if config.control == "velocity" else {"rotor_speeds": self._rotor_speeds}),
            },
            "privileged": {"strengths": self._strengths} if config.thrust_spread else {},
            "resets": {"variation": self._vary},
            "rewards": {"smoothness": Reward(action_change, -0.02)},
        }
        return Task(
            name=name,
            model=self.model,
            config=config,
            keyframe="hover",
            control=None if config.control == "rotors" else config.control,
            vary=("rotor_thrust",) * bool(config.thrust_spread) + ("gust",) * bool(config.wind),
            action=self._commands,
            deployment={"control": config.control, "action_scaling": self._scaling, "top_speeds": self._top},
            action_size=self._rotors if config.control == "rotors" else 4,
            substeps=max(1, round(dt / self.model.timestep)),
            **fields | {section: terms | fields.get(section, {}) for section, terms in own.items()},
        )

    def _rotor_speeds(self, world: World) -> list[Scalar]:
        speeds = world.act[world.agent * self._rotors :]
        return [speed / top for speed, top in zip(speeds, self._top.tolist(), strict=False)]

    def _strengths(self, world: World) -> list[Scalar]:
        rotors = range(world.agent * self._rotors, len(nominal := world.nominal("rotor_thrust")))
        return [sum(world.param("rotor_thrust", k)) / sum(nominal[k]) for k in rotors[: self._rotors]]

    def _vary(self, world: World) -> None:
        spread, wind = self.config.thrust_spread, self.config.wind
        for k, curve in enumerate(world.nominal("rotor_thrust") if spread else ()):
            scale = world.random.uniform(1 - spread, 1 + spread)
            world.set_param("rotor_thrust", k, [scale * part for part in curve])
        if wind:
            world.set_param("gust", (), [wind, wind, 0.0, 2.0, world.random.integer(2**24).astype(K.real())])

    def _commands(self, world: World) -> list[Scalar]:
        width = len(world.action) // len(self.links)
        return [
            x
            for k, link in enumerate(self.links)
            for x in self._command(world, link, world.action[k * width :][:width])
        ]

    def _command(self, world: World, link: str, action: Sequence[Scalar]) -> list[Scalar]:
        """An action of zero hovers."""
        values = [offset + scale * x for (offset, scale), x in zip(self._scaling, action, strict=True)]
        if self.config.control in ("attitude", "velocity"):
            ahead = world.pose(link).rotation.x
            values[3] += (heading := K.atan2(ahead.y, ahead.x))
            if self.config.control == "velocity":
                values[:3] = Quat.about(Z, heading).matrix().apply(Vec3(*values[:3]))
        return values + [0.0] * (self._controls - len(values))

    def tilt(self, world: World) -> Scalar:
        return 1.0 - world.pose(self.link(world)).rotation.z.z

    def spin(self, world: World) -> Scalar:
        return world.velocity(self.link(world)).angular.norm()
