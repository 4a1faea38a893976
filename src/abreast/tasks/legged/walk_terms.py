"""The terms of the walking task: its action, resets, events, observations and rewards."""

import math
import operator
from collections.abc import Iterable

import abreast.kernel as K
from abreast.env.parts.storage import Range
from abreast.env.world import World
from abreast.geometry.rotation import Quat
from abreast.geometry.vector import Vec3, X, Z
from abreast.kernel import Condition, Scalar
from abreast.tasks.legged.robot import LeggedRobot
from abreast.tasks.legged.terrain import TiledTerrain
from abreast.tasks.legged.walking_model import WalkingModel

# The height scan's points, forward and to the left of the body, in units of `scan_spacing(robot)`.
SCAN_GRID = [(float(x), 1.1 * y) for x in range(-3, 5) for y in (-1, 0, 1)]
_DIVERGED_SPEED = 1e4  # rad/s or m/s
_CONTACT_THRESHOLD = 0.01  # A foot is down if it carries this fraction of the robot's weight.


def scan_spacing(robot: LeggedRobot) -> float:
    """Return the distance between the height scan's rows, in metres."""
    return 0.45 * robot.standing_height


def sum_of_squares(values: Iterable[Scalar]) -> Scalar:
    return sum(value * value for value in values)


class WalkTerms:
    """The terms for one robot. `memory["command"]` holds the forward velocity, leftward velocity and yaw rate."""

    def __init__(self, robot: LeggedRobot, walking_model: WalkingModel, terrain: TiledTerrain | None) -> None:
        self.robot = robot
        self.config = robot.config
        self.terrain = terrain
        self.body = walking_model.body_site
        self.soles = walking_model.sole_sites
        self._risers = walking_model.riser_geoms

    def targets(self, world: World) -> list[Scalar]:
        """Return each servo's target: the standing pose, plus the scaled action if the joint has one."""
        actions = dict(zip(self.robot.moved, world.action, strict=True))
        return [self.robot.pose[k] + self.config.action_scale * actions.get(k, 0.0) for k in self.robot.driven]

    # Resets and events

    def stand(self, world: World) -> None:
        """Put the robot just above the ground, facing any way, with each loose joint within 0.1 rad of standing."""
        robot = self.robot
        heading = Quat.about(Z, world.random.uniform(-math.pi, math.pi))
        angles = K.Vector(robot.pose)
        loose = [k for k in robot.driven if k not in robot.linked]
        angles[loose] += world.random.uniforms(len(loose), -0.1, 0.1)
        ground = self.terrain.choose_tile(world) if self.terrain else Vec3()
        position = ground + Z * (robot.root_height + 0.08 * robot.standing_height)
        qpos = K.Vector([*position, *heading, *robot.qpos[7:]])
        qpos[robot.positions] = robot.with_mimic_joints(angles.tolist())
        world.qpos = qpos

    def new_command(self, world: World) -> None:
        ranges = self.config.forward, self.config.sideways, self.config.yaw
        world.memory["command"] = [world.random.uniform(*bounds) for bounds in ranges]

    def randomise_friction(self, world: World) -> None:
        friction = world.random.uniform(*self.config.friction)
        for first, end in ((0, self._risers.start), (self._risers.stop, len(world.nominal("geom_friction")))):
            for geom in K.loop(first, end):
                world.set_param("geom_friction", (geom, 0), friction)

    def randomise_masses(self, world: World) -> None:
        for link, mass in K.Table(list(enumerate(world.nominal("body_mass")))):
            world.set_param("body_mass", link, mass * world.random.uniform(*self.config.mass_scale))

    def randomise_gains(self, world: World) -> None:
        for servo, kp, kd in K.Table([(k, servo.kp, servo.kd) for k, servo in enumerate(self.robot.servos)]):
            kp_scale, kd_scale = world.random.uniforms(2, *self.config.gain_scale)
            world.set_param("actuator_gainprm", (servo, 0), kp * kp_scale)
            world.set_param("actuator_biasprm", (servo, 1), -kp * kp_scale)
            world.set_param("actuator_biasprm", (servo, 2), -kd * kd_scale)

    @staticmethod
    def randomise_joints(parameter: str, scale: Range, world: World) -> None:
        """Scale a parameter of each degree of freedom that has it, such as "dof_damping"."""
        for dof, value in K.Table([(dof, value) for dof, value in enumerate(world.nominal(parameter)) if value]):
            world.set_param(parameter, dof, value * world.random.uniform(*scale))

    def change_command(self, world: World) -> None:
        """Draw a new command at random times, every `command_seconds` on average."""
        with K.when(world.random.uniform() < world.dt / self.config.command_seconds):
            self.new_command(world)

    def push(self, world: World) -> None:
        """Add a random horizontal velocity to the base at random times, every `push_seconds` on average."""
        with K.when(world.random.uniform() < world.dt / self.config.push_seconds):
            x, y = world.random.uniforms(2, -self.config.push_speed, self.config.push_speed)
            qvel = world.qvel
            world.qvel = [qvel[0] + x, qvel[1] + y, *qvel[2:]]

    # Observations. Vectors are in the body's axes.

    def gyro(self, world: World) -> Vec3:
        return world.velocity(self.body, "local").angular

    def linear_velocity(self, world: World) -> Vec3:
        return world.velocity(self.body, "local").linear

    def gravity(self, world: World) -> Vec3:
        """Return the unit vector that points down."""
        return world.pose(self.body).rotation.apply_transposed(-Z)

    def height(self, world: World) -> Scalar:
        """Return the body's height above the mean height of the ground under the feet."""
        ground_heights = [world.ground_height(*world.pose(sole).position[:2]) for sole in self.soles]
        return world.pose(self.body).position.z - sum(ground_heights) / len(ground_heights)

    def height_scan(self, world: World) -> list[Scalar]:
        """Return the body's height over each point of a grid that turns with it, less the standing height."""
        position, rotation = world.pose(self.body)
        forward = rotation.x._replace(z=0.0).unit(X) * scan_spacing(self.robot)

        def depth(grid_point: tuple[float, float]) -> Scalar:
            point = position + forward * grid_point[0] + Z.cross(forward) * grid_point[1]
            return K.clip(position.z - self.robot.standing_height - world.ground_height(point.x, point.y), -1.0, 1.0)

        return K.looped(depth, SCAN_GRID)

    def joint_offsets(self, world: World) -> list[Scalar]:
        """Return the angle from the standing pose of each joint that has an action."""
        qpos = world.qpos
        return [qpos[self.robot.positions[k]] - self.robot.pose[k] for k in self.robot.moved]

    def joint_velocities(self, world: World) -> list[Scalar]:
        return [world.qvel[self.robot.dofs[k]] for k in self.robot.moved]

    def clock(self, world: World) -> tuple[Scalar, Scalar]:
        """Return the sine and cosine of the gait's phase."""
        return K.sincos(2 * math.pi * (self.robot.gait_frequency * world.time))

    def foot_contacts(self, world: World) -> list[Condition]:
        threshold = _CONTACT_THRESHOLD * self.robot.weight
        return [world.contact_force(link).z > threshold for link in self.robot.contact_links]

    def foot_heights(self, world: World) -> list[Scalar]:
        """Return the height of each foot's lowest point above the ground."""
        feet = zip((world.pose(site).position for site in self.soles), self.robot.soles, strict=True)
        return [z - sole.radius - world.ground_height(x, y) for (x, y, z), sole in feet]

    # Rewards, terminations and measures

    def velocity_error(self, world: World) -> Scalar:
        """Return the norm of the error in the body's forward and leftward velocity, in m/s."""
        velocity = self.linear_velocity(world)
        forward, sideways, _ = world.memory["command"]
        return K.sqrt(sum_of_squares((velocity.x - forward, velocity.y - sideways)))

    def yaw_error(self, world: World) -> Scalar:
        return abs(self.gyro(world).z - world.memory["command"][2])

    def gait_match(self, world: World) -> Scalar:
        """Return the fraction of the feet that are on or off the ground as the clock says."""
        feet = zip(self.foot_contacts(world), self._swing_signals(world), strict=True)
        return sum(operator.xor(down, swing > 0) for down, swing in feet) / len(self.soles)

    def swing_error(self, world: World) -> Scalar:
        """Return the mean squared error of the feet's heights from half sines, in units of the swing height."""
        feet = zip(self.foot_heights(world), self._swing_signals(world), strict=True)
        errors = (height / self.robot.swing_height - swing for height, swing in feet)
        return sum_of_squares(errors) / len(self.soles)

    def foot_lift(self, world: World) -> Scalar:
        """Return the feet's mean height, scaled so that its mean over a stride is the peak of a half sine."""
        scale = math.pi / (2 * (1 - self.robot.stance_share) * len(self.soles))
        return sum(K.clip(height, 0.0) for height in self.foot_heights(world)) * scale

    def slip(self, world: World) -> Scalar:
        """Return the sum of the squared horizontal speeds of the feet that are down."""
        feet = zip(self.soles, self.foot_contacts(world), strict=True)
        return sum(K.where(down, sum_of_squares(world.velocity(sole).linear[:2]), 0.0) for sole, down in feet)

    def splay(self, world: World) -> Scalar:
        """Return the squared angles by which a biped turns its legs out or in. A quadruped needs to, and gets zero."""
        robot = self.robot
        axes = robot.geometry.set_pose(robot.pose).xaxis[robot.geometry.joint_ids[robot.moved]]
        offsets = zip(self.joint_offsets(world), abs(axes[:, 1]) < 0.5, strict=True)
        return sum_of_squares(offset for offset, is_sideways in offsets if is_sideways and len(robot.feet) == 2)

    def foot_tilt(self, world: World) -> Scalar:
        """Return the mean squared sine of the soles' tilts, for feet that have ankles."""
        robot = self.robot
        data = robot.geometry.set_pose(robot.pose)
        tilts = [
            sum_of_squares(world.pose(site).rotation.apply(Vec3(*data.xmat[sole.link, 6:].tolist()))[:2])
            for site, sole in zip(self.soles, robot.soles, strict=True)
            if len(robot.geometry.leg_joints(sole.link)) > 3
        ]
        return sum(tilts) / len(self.soles)

    def effort(self, world: World) -> Scalar:
        """Return the mean squared share of its effort limit that each moving servo's stiffness asks for, up to 1."""
        joints = zip(world.action, self.joint_offsets(world), self.robot.efforts_per_radian, strict=True)
        shares = [(self.config.action_scale * action - offset) * effort for action, offset, effort in joints]
        return sum(K.minimum(share * share, 1.0) for share in shares) / len(shares)

    def effort_rate(self, world: World) -> Scalar:
        """Return the mean squared change of those shares that the new action asks for. It calms stiff servos."""
        joints = zip(world.action, world.previous_action, self.robot.efforts_per_radian, strict=True)
        changes = [(new - old) * (self.config.action_scale * effort) for new, old, effort in joints]
        return sum(K.minimum(change * change, 1.0) for change in changes) / len(changes)

    def action_rate(self, world: World) -> Scalar:
        return sum_of_squares(new - old for new, old in zip(world.action, world.previous_action, strict=True))

    def fallen(self, world: World) -> Condition:
        """Return whether the body is tilted by more than 60°, or has sunk to half of its standing height.

        Physics that has diverged counts too, so that its huge observations never reach the learner.
        """
        is_down = (self.gravity(world).z > -0.5) | (self.height(world) < 0.5 * self.robot.standing_height)
        return is_down | (sum_of_squares(world.qvel) > _DIVERGED_SPEED**2)

    def _swing_signals(self, world: World) -> list[Scalar]:
        """Return half a sine for each foot while it should be in the air, and zero while it should be down."""
        strides = [self.robot.gait_frequency * world.time + shift for shift in self.robot.phase_shifts]
        swings = [(stride - K.floor(stride)) / (1 - self.robot.stance_share) for stride in strides]
        return [K.where(swing < 1, K.sin(math.pi * swing), 0.0) for swing in swings]
