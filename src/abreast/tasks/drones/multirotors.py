"""What the drone tasks share: the vehicle, its actions, its randomisation, and its observations of its own flight."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.env.parts.terms import Reward, Term
from abreast.env.task import Task
from abreast.env.world import World
from abreast.errors import AbreastError
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.geometry.vector import Vec3, Z
from abreast.kernel import Scalar
from abreast.model.io.load import load, name_or_absolute_path
from abreast.model.model import Model
from abreast.settings import require
from abreast.sim.rigid.kinematics.motion import Velocity
from abreast.sim.rigid.physics import RigidPhysics
from abreast.tasks.terms import action_change, clip_norm, for_agent, random_in_cube

CONTROLS = ("rotors", "rates", "attitude", "velocity")
_GUST_SECONDS = 2.0  # how long a gust lasts


@dataclass(frozen=True)
class DroneConfig:
    """The settings that every drone task has."""

    robot: str = "crazyflie"
    """A multirotor's name, or the file that its save() wrote."""
    control: str = "rates"
    """What the actions set: rotors, rates, attitude or velocity."""
    wind: float = 0.0
    """The standard deviation of horizontal gusts, in m/s."""
    thrust_spread: float = 0.05
    """In each episode, each rotor is stronger or weaker by up to this fraction."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "robot", name_or_absolute_path(self.robot))
        require(self.control in CONTROLS, "control", self.control, f"one of {', '.join(CONTROLS)}")
        require(self.wind >= 0, "wind", self.wind, "zero or more")
        require(0 <= self.thrust_spread < 1, "thrust_spread", self.thrust_spread, "from 0 to below 1")


def load_multirotor(robot: str, floor: bool = True, timestep: float | None = None) -> Model:
    """Load a model by name or from a file, and check that it is one multirotor."""
    model = load(robot, floor=floor, timestep=timestep)
    if len(RigidPhysics(model).fleet.airframes) != 1:
        raise AbreastError(f"This task needs one multirotor, such as 'crazyflie', and {model.name!r} is not one.")
    return model


class Drones:
    """The multirotors of a model, which must all be alike. Each is one agent.

    A method that takes only a world is about the drone of `world.agent`, which may be a traced integer.

    Attributes:
        links: the name of each drone's base link.
    """

    def __init__(self, model: Model, config: DroneConfig) -> None:
        self.model = model
        self.config = config
        physics = RigidPhysics(model, control=config.control)
        airframes = physics.fleet.airframes
        self.links = [model.tree.links[airframe.link].name for airframe in airframes]
        self._free_joints = [model.tree.joints_of[airframe.link][0] for airframe in airframes]
        self._rotor_count = len(airframes[0].rotors)
        self._controls_per_drone = len(physics.ctrl_names) // len(airframes)
        self._max_rotor_speeds = physics.rigid_model.mujoco.actuator_ctrlrange[: self._rotor_count, 1]
        self._action_scaling = _action_scaling(
            config.control,
            weight=9.81 * physics.fleet.carried_mass(airframes[0].link),
            hover_speeds=physics.rigid_model.mujoco.key_act[0, : self._rotor_count],
            max_speeds=self._max_rotor_speeds,
        )

    def pose(self, world: World) -> Transform:
        return for_agent(world.agent, world.pose, self.links)

    def position(self, world: World) -> Vec3:
        return self.pose(world).position

    def velocity(self, world: World, frame: str = "world") -> Velocity:
        return for_agent(world.agent, lambda link: world.velocity(link, frame), self.links)

    def in_body_axes(self, world: World, vector_world: Vec3, max_norm: float | None = None) -> Vec3:
        """Return a vector in the drone's axes, scaled down if it is longer than `max_norm`."""
        vector_body = self.pose(world).rotation.apply_transposed(vector_world)
        return vector_body if max_norm is None else clip_norm(vector_body, max_norm)

    def tilt(self, world: World) -> Scalar:
        """Return 1 − cos of the angle between the drone's z axis and the vertical."""
        return 1.0 - self.pose(world).rotation.z.z

    def linear_speed(self, world: World) -> Scalar:
        return self.velocity(world).linear.norm()

    def angular_speed(self, world: World) -> Scalar:
        return self.velocity(world).angular.norm()

    def spawn(
        self, world: World, drone: int, position: Vec3, velocity: Vec3, disturbance: float, yaw: Scalar | None = None
    ) -> None:
        """Put a drone at a position with a linear velocity, both in the world's frame.

        Its roll and pitch, in radians, and its body rates, in rad/s, are each uniform within ± `disturbance`. Without
        a `yaw`, it faces any way.
        """
        qpos = list(world.qpos)
        qvel = list(world.qvel)
        joint = self._free_joints[drone]
        roll, pitch, heading = world.random.uniforms(3, -1.0, 1.0)
        attitude = Quat.from_rpy(disturbance * roll, disturbance * pitch, math.pi * heading if yaw is None else yaw)
        qpos[joint.positions] = [*position, *attitude]
        qvel[joint.dofs.start : joint.dofs.stop] = [*velocity, *random_in_cube(world, disturbance)]
        world.qpos = qpos
        world.qvel = qvel

    def task(
        self,
        name: str,
        *,
        resets: Mapping[str, Term],
        observations: Mapping[str, Term],
        rewards: Mapping[str, Reward],
        privileged: Mapping[str, Term] | None = None,
        dt: float = 0.02,
        **fields: Any,
    ) -> Task:
        """Return a task with the drones' actions and shared terms, followed by the terms given here.

        `dt` is the control step in seconds, and `fields` are any other fields of `Task`.
        """
        config = self.config
        flight_state: dict[str, Term] = {
            "up": lambda world: self.in_body_axes(world, Z),
            "velocity": lambda world: self.velocity(world, "local"),
        }
        if config.control != "velocity":
            flight_state["rotor_speeds"] = self._rotor_speeds
        hidden_state: dict[str, Term] = {}
        varied = []
        if config.thrust_spread:
            hidden_state["strengths"] = self._rotor_strengths
            varied.append("rotor_thrust")
        if config.wind:
            varied.append("gust")
        return Task(
            name=name,
            model=self.model,
            config=config,
            keyframe="hover",
            control=None if config.control == "rotors" else config.control,
            vary=tuple(varied),
            action=self._controls,
            action_size=len(self._action_scaling),
            substeps=max(1, round(dt / self.model.timestep)),
            resets={"variation": self._randomise, **resets},
            observations={**flight_state, **observations},
            privileged={**hidden_state, **(privileged or {})},
            rewards={"smoothness": Reward(action_change, -0.02), **rewards},
            deployment={
                "control": config.control,
                "action_scaling": self._action_scaling,
                "top_speeds": self._max_rotor_speeds,
            },
            **fields,
        )

    def _rotors_of(self, drone: int) -> range:
        return range(drone * self._rotor_count, (drone + 1) * self._rotor_count)

    def _rotor_speeds(self, world: World) -> list[Scalar]:
        """Return each rotor's speed as a fraction of its top speed."""
        act = world.act
        speeds = for_agent(world.agent, lambda drone: [act[k] for k in self._rotors_of(drone)], range(len(self.links)))
        return [speed / top for speed, top in zip(speeds, self._max_rotor_speeds.tolist(), strict=True)]

    def _rotor_strengths(self, world: World) -> list[Scalar]:
        """Return each rotor's thrust in this episode, as a multiple of the model's."""
        nominal = world.nominal("rotor_thrust")

        def strengths(drone: int) -> list[Scalar]:
            return [sum(world.param("rotor_thrust", k)) / sum(nominal[k]) for k in self._rotors_of(drone)]

        return for_agent(world.agent, strengths, range(len(self.links)))

    def _randomise(self, world: World) -> None:
        """Draw the rotors' strengths and the gusts for a new episode."""
        spread = self.config.thrust_spread
        if spread:
            for rotor, coefficients in enumerate(world.nominal("rotor_thrust")):
                scale = world.random.uniform(1 - spread, 1 + spread)
                world.set_param("rotor_thrust", rotor, [scale * coefficient for coefficient in coefficients])
        wind = self.config.wind
        if wind:
            seed = world.random.integer(2**24).astype(K.real())  # A float32 holds whole numbers up to 2²⁴ exactly.
            world.set_param("gust", (), [wind, wind, 0.0, _GUST_SECONDS, seed])

    def _controls(self, world: World) -> list[Scalar]:
        """Return `ctrl` for all of the drones, from all of their actions."""
        size = len(self._action_scaling)
        ctrl = []
        for drone, link in enumerate(self.links):
            ctrl += self._setpoint(world, link, world.action[drone * size : (drone + 1) * size])
        return ctrl

    def _setpoint(self, world: World, link: str, action: Sequence[Scalar]) -> list[Scalar]:
        """Return one drone's controls. An action's yaw and velocity are relative to the drone's present heading."""
        setpoint = [offset + scale * x for (offset, scale), x in zip(self._action_scaling, action, strict=True)]
        if self.config.control in ("attitude", "velocity"):
            forward = world.pose(link).rotation.x
            heading = K.atan2(forward.y, forward.x)
            setpoint[3] += heading
            if self.config.control == "velocity":
                setpoint[:3] = Quat.about(Z, heading).matrix().apply(Vec3(*setpoint[:3]))
        # A fully actuated drone's controller takes more setpoints than there are actions. They stay at zero.
        return setpoint + [0.0] * (self._controls_per_drone - len(setpoint))


def _action_scaling(
    control: str, weight: float, hover_speeds: np.ndarray, max_speeds: np.ndarray
) -> list[tuple[float, float]]:
    """Return an offset and a scale for each action: its control is offset + scale × action, and zero hovers."""
    if control == "rotors":
        scales = np.minimum(max_speeds - abs(hover_speeds), abs(hover_speeds).max())
        return list(zip(hover_speeds.tolist(), scales.tolist(), strict=True))
    return {
        "rates": [(weight, weight), (0.0, 6.0), (0.0, 6.0), (0.0, 3.0)],  # thrust in N, then body rates in rad/s
        "attitude": [(weight, weight), (0.0, 0.7), (0.0, 0.7), (0.0, 0.5)],  # thrust in N, then roll, pitch and yaw
        "velocity": [(0.0, 3.0), (0.0, 2.0), (0.0, 1.0), (0.0, 0.5)],  # forward, left and up in m/s, then yaw
    }[control]
