"""The settings of the walking task."""

from dataclasses import dataclass, field

from abreast.env.parts.storage import Range
from abreast.settings import added_later, require
from abreast.tasks.robot_file import RobotFileConfig

_POSITIVE_SETTINGS = (
    "command_seconds",
    "push_seconds",
    "gait_frequency",
    "swing_height",
    "action_scale",
    "kp",
    "no_load_speed",
    "stall_torque",
    "timestep",
    "substeps",
    "levels",
)
_MAX_LATENCY_STEPS = 16  # Each control step of latency costs memory and code.


@dataclass(frozen=True)
class WalkWeights:
    """The weight of each reward term."""

    track_velocity: float = 4.0
    track_yaw: float = 1.0
    gait: float = 3.0
    swing_height: float = -4.0
    slip: float = -0.1
    bounce: float = -1.0
    wobble: float = -0.03
    tilt: float = -5.0
    height: float = -1.7
    posture: float = -0.1
    action_rate: float = -0.03
    fall: float = -15.0
    track_turn: float = added_later(1.2, before=0.0)
    drift: float = added_later(-2.0, before=0.0)
    splay: float = added_later(-1.0, before=0.0)
    foot_tilt: float = added_later(-1.0, before=0.0)
    effort: float = added_later(-0.5, before=0.0)
    effort_rate: float = added_later(-1.5, before=0.0)


@dataclass(frozen=True)
class WalkNoise:
    """The amplitude of the uniform noise on each observation, before `observation_noise` scales it."""

    gyro: float = 0.2
    gravity: float = 0.05
    joint_positions: float = 0.01
    joint_velocities: float = 1.0


@dataclass(frozen=True)
class WalkConfig(RobotFileConfig):
    """The walking task's settings. One that is None is derived from the robot's file, and ranges are uniform."""

    self_collision: bool = True
    """Whether the robot's links touch each other, where its file lets them."""
    simple_shapes: bool = added_later(False, before=True)
    """Use pyramidal friction cones, and replace collision meshes by boxes and spheres that touch only the floor.
    That is faster, and less true."""
    feet: tuple[str, ...] | None = None
    """The links that stand on the floor."""
    pose: tuple[float, ...] | None = None
    """Standing joint angles, which a zero action holds, in the order of the joints."""
    kp: float | None = None
    """The stiffness of all servos, in N m/rad, in place of `joint_kp`."""
    kd: float | None = None
    """The damping of all servos, in N m s/rad, in place of `joint_kd`."""
    joint_kp: tuple[float, ...] | None = None
    """Each servo's stiffness. By default it is the file's, or else is derived from the joint's effort and inertia."""
    joint_kd: tuple[float, ...] | None = None
    """Each servo's damping, likewise."""
    target_limits: bool = added_later(True, before=False)
    """Whether targets are clipped to the control ranges of the file's own position servos."""
    stiffness: tuple[str, ...] = ()
    """JOINT=SHARE scales kp and kd for those joints. JOINT may have wildcards, and the first that matches counts."""
    still: tuple[str, ...] | None = None
    """Joints whose servos hold the standing pose, and which the policy neither moves nor sees. Wildcards work.
    By default they are all but the legs'."""
    armature: float | None = None
    """The rotor inertia, in kg m², of every driven joint. It is derived only for a file without it or actuators."""
    gait_frequency: float | None = None
    """The number of strides a second."""
    stance_share: float | None = added_later(None, before=0.5)
    """The share of a stride for which a foot should be down."""
    swing_height: float | None = None
    """How high a foot should lift, in metres."""
    action_scale: float = 0.25
    """How far an action of 1 moves a servo's target from the standing pose, in radians."""
    timestep: float | None = None
    """The length of a physics step, in seconds. It is 5 ms, or less if the legs have stiff linkages."""
    substeps: int | None = None
    """The number of physics steps for each action. It is 4, or as many as make 20 ms of a derived step."""
    episode_seconds: float = 20.0
    """The length of an episode without a fall."""
    forward: Range = (-0.6, 1.0)
    """The range of the commanded forward velocity, in m/s."""
    sideways: Range = (-0.4, 0.4)
    """The range of the commanded velocity to the left, in m/s."""
    yaw: Range = (-0.8, 0.8)
    """The range of the commanded yaw rate, in rad/s."""
    command_seconds: float = 5.0
    """The mean time between new commands."""
    terrain: tuple[str, ...] = ()
    """Terrain to replace the floor: any of flat, slope_up, slope_down, steps_up, steps_down, rough and blocks."""
    slope: float = 0.262
    """The angle of slopes at the hardest level, in radians."""
    step_height: float = 0.08
    """The height of steps and blocks at the hardest level, in metres."""
    upright_steps: bool = added_later(True, before=False)
    """Whether steps and blocks have upright faces. Otherwise each face is a ramp 5 cm wide."""
    roughness: float = 0.04
    """The amplitude of bumps at the hardest level, in metres."""
    levels: int = 4
    """The number of levels of difficulty. A robot moves up as it masters each, and is scored on the hardest."""
    terrain_seed: int = 0
    """The seed of the bumps and blocks. Score with another to try ground that was not trained on."""
    height_scan: bool = True
    """On terrain, whether the policy sees the ground around it. The critic always does."""
    friction: Range = (0.5, 1.25)
    """The range of the coefficient of friction, which is drawn for each episode."""
    mass_scale: Range = (0.85, 1.15)
    """The range of a factor on each link's mass, which is drawn for each episode."""
    gain_scale: Range = (0.85, 1.15)
    """The range of a factor on each servo's kp and kd, which is drawn for each episode."""
    damping_scale: Range = added_later((0.7, 1.3), before=(1.0, 1.0))
    """The range of a factor on each joint's damping in the file, which is drawn for each episode."""
    joint_friction_scale: Range = added_later((0.5, 1.5), before=(1.0, 1.0))
    """The range of a factor on each joint's dry friction in the file, which is drawn for each episode."""
    push_seconds: float = 5.0
    """The mean time between pushes."""
    push_speed: float = 0.4
    """The most that a push adds to the velocity along x and along y, in m/s."""
    action_latency: Range = (0.0, 0.03)
    """The range of the seconds until a servo gets its target, which is drawn for each episode."""
    observation_latency: Range = (0.0, 0.005)
    """The range of the age in seconds of the IMU's and the joints' readings, which is drawn for each episode."""
    observation_noise: float = 1.0
    """A factor on `noise`, of which 1 is typical of a real robot."""
    history: int = 3
    """How many steps' observations the policy sees."""
    torque_speed: bool = True
    """Whether a motor's torque falls in a straight line with its speed, to zero at its no-load speed."""
    no_load_speed: float | None = None
    """The motors' no-load speed, in rad/s. By default it is a joint's velocity limit, or else 30 for a Go1's size."""
    stall_torque: float = 1.5
    """A motor's torque at rest on that line, as a multiple of the joint's effort limit, which still holds."""
    actuator_network: str = ""
    """An ONNX file whose network gives each servo's torque, in place of its gains."""
    actuator_history: tuple[int, ...] = (0,)
    """The ages, in physics steps, at which that network sees the position error and the velocity."""
    noise: WalkNoise = field(default_factory=WalkNoise)
    weights: WalkWeights = field(default_factory=WalkWeights)

    def __post_init__(self) -> None:
        for name in _POSITIVE_SETTINGS:
            value = getattr(self, name)
            require(value is None or value > 0, name, value, "above zero")
        for name in ("kd", "armature", "observation_noise", "push_speed"):
            require((getattr(self, name) or 0) >= 0, name, getattr(self, name), "zero or more")
        require(0 <= self.slope < 1.5, "slope", self.slope, "in radians, from 0 to 1.5")
        for name in ("step_height", "roughness"):
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "in metres, from 0 to 1")
        for name, value in vars(self).items():
            if WalkConfig.__annotations__.get(name) is Range:
                require(value[0] <= value[1], name, value, "a range with its lower end first")
        for name in ("friction", "mass_scale", "gain_scale"):
            require(getattr(self, name)[0] > 0, name, getattr(self, name), "above zero")
        for name in ("damping_scale", "joint_friction_scale"):
            require(getattr(self, name)[0] >= 0, name, getattr(self, name), "zero or more")
        require(min(self.joint_kp or [1]) > 0, "joint_kp", self.joint_kp, "above zero")
        require(min(self.joint_kd or [0]) >= 0, "joint_kd", self.joint_kd, "zero or more")
        require(
            self.stance_share is None or 0 < self.stance_share < 1, "stance_share", self.stance_share, "from 0 to 1"
        )
        for name in ("action_latency", "observation_latency"):
            low, high = getattr(self, name)
            most = _MAX_LATENCY_STEPS * (self.timestep or 0.005) * (self.substeps or 4)
            require(low >= 0 and high <= most, name, (low, high), f"in seconds, from 0 to {most:g}")
        if self.feet is not None:
            require(len(set(self.feet)) == len(self.feet) >= 2, "feet", self.feet, "two different links or more")
