from . import kernel as kernel, learn as learn, tasks as tasks
from .control.driving import Driving as Driving
from .control.flight import Flight as Flight
from .env.recipe import Recipe as Recipe
from .env.spec import EnvSpec as EnvSpec
from .env.symmetry import Mirror as Mirror, Symmetry as Symmetry
from .errors import AbreastError as AbreastError, AbreastWarning as AbreastWarning
from .geometry.pose import Pose as Pose
from .geometry.rotation import Quat as Quat
from .geometry.shapes.convex_pieces import ConvexPieces as ConvexPieces
from .geometry.vector import Mat3 as Mat3, Vec3 as Vec3
from .learn.data.demonstrations import demonstrate as demonstrate
from .learn.evaluate import evaluate as evaluate
from .learn.runs.export import export as export
from .learn.runs.run import Run as Run
from .learn.runs.sweep_report import Sweep as Sweep
from .learn.sweeps import sweep as sweep
from .learn.train import train as train
from .model.io.load import load as load
from .model.kinematics.batched import Kinematics as Kinematics
from .model.model import Model as Model, empty_model as empty_model
from .model.options import Servo as Servo
from .model.robots.catalogue import robot_names as robot_names
from .model.robots.differential_drive import DifferentialDrive as DifferentialDrive
from .model.robots.multirotor import Multirotor as Multirotor, Rotor as Rotor
from .model.robots.named_vehicles import vehicle as vehicle
from .model.robots.spacecraft import ReactionWheel as ReactionWheel, Spacecraft as Spacecraft, Thruster as Thruster
from .model.scenes.obstacle_field import Obstacles as Obstacles
from .model.scenes.terrain import generate_terrain as generate_terrain
from .plan.cartesian.tool_path import ToolPath as ToolPath
from .plan.cell.cell import Cell as Cell
from .plan.cell.depth_frame import DepthFrame as DepthFrame, depth_frames as depth_frames
from .plan.cell.follower import Follower as Follower, Grip as Grip, Pause as Pause
from .plan.cell.grasps import GraspSampler as GraspSampler
from .plan.constraints import (
    Approach as Approach,
    Constraint as Constraint,
    Retreat as Retreat,
    StateConstraint as StateConstraint,
    Upright as Upright,
)
from .plan.goals import Goal as Goal, GoalSet as GoalSet, JointGoal as JointGoal, PoseGoal as PoseGoal
from .plan.ik.solver import IK as IK
from .plan.kinodynamic.planner import KinodynamicPlanner as KinodynamicPlanner
from .plan.kinodynamic.system import System as System
from .plan.limits import Limits as Limits
from .plan.maps.files import read_map as read_map, read_points as read_points
from .plan.maps.robot_mask import RobotMask as RobotMask
from .plan.maps.voxel_map import VoxelMap as VoxelMap
from .plan.moveit.joint_limits import read_limits as read_limits
from .plan.moveit.planning_scene import read_scene as read_scene
from .plan.moveit.request import read_request as read_request
from .plan.mppi import MPC as MPC
from .plan.obstacles import (
    Box as Box,
    Capsule as Capsule,
    Cylinder as Cylinder,
    Mesh as Mesh,
    Obstacle as Obstacle,
    PointCloud as PointCloud,
    Sphere as Sphere,
)
from .plan.plan import Plan as Plan
from .plan.planner import Planner as Planner
from .plan.pose_constraints import (
    FixedOrientation as FixedOrientation,
    OnLine as OnLine,
    OnPlane as OnPlane,
    RelativePose as RelativePose,
)
from .plan.roadmap.roadmap import Roadmap as Roadmap
from .plan.ros.bag import Bag as Bag
from .plan.ros.bag_writer import write_bag as write_bag
from .plan.scene import Scene as Scene
from .plan.tamp.planner import TaskPlanner as TaskPlanner
from .plan.tamp.problem import Grasp as Grasp, Gripper as Gripper, Item as Item, Surface as Surface
from .plan.trajopt.move import Move as Move
from .plan.whole_body.differential_ik import DifferentialIK as DifferentialIK, DifferentialStep as DifferentialStep
from .plan.whole_body.stance import Stance as Stance
from .rendering.camera import Camera as Camera
from .sim.physics import Physics as Physics
from .sim.rigid.components.base import (
    Actuator as Actuator,
    ConstraintRow as ConstraintRow,
    Force as Force,
    JointConstraint as JointConstraint,
)
from .sim.rigid.components.networks.actuator_network import ActuatorNetwork as ActuatorNetwork
from .sim.rigid.differentiable import Dynamics as Dynamics
from .sim.rigid.physics import RigidPhysics as RigidPhysics
from .sim.sensors.imu import Imu as Imu
from .sim.sensors.ray_sensors import (
    HeightScan as HeightScan,
    Lidar as Lidar,
    RangeFinder as RangeFinder,
    RayCamera as RayCamera,
)
from .sim.sensors.sensor import LinkSensor as LinkSensor, Sensor as Sensor
from .sim.sim import Sim as Sim
from .sim.snapshot import Snapshot as Snapshot
from .sim.state import Field as Field
from .tasks.catalogue import make as make
from .tasks.robot_mirror import RobotMirror as RobotMirror
from .version import __version__ as __version__
from .view.picture import render as render
from .view.plan_viewer import PlanViewer as PlanViewer
from .view.player import play as play
from .view.recording import record as record
from .view.replay import Replay as Replay
from .view.viewer import Viewer as Viewer
