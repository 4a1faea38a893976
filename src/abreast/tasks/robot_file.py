"""What the tasks that take any robot share: the settings that name its file, and the options of its physics."""

import dataclasses
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import mujoco

from abreast.errors import AbreastError, AbreastWarning
from abreast.model.io import xml
from abreast.model.io.load import is_robot_name, is_usd_file, load, name_or_absolute_path
from abreast.model.io.usd.source import UsdSource
from abreast.model.model import Model
from abreast.settings import assignments


@dataclass(frozen=True)
class RobotFileConfig:
    """Which robot a task is for, and what is needed to read its file."""

    robot: str = ""
    """A robot's name, or a URDF, xacro, MJCF or USD file. --robot is short for this."""
    packages: tuple[str, ...] = ()
    """NAME=FOLDER for ROS packages that are not found by themselves."""
    xacro_args: tuple[str, ...] = ()
    """NAME=VALUE for a xacro file's arguments."""
    repair_inertia: bool = False
    """Replace impossible inertias by the nearest possible ones."""

    def with_absolute_paths(self) -> Self:
        """Return settings that find the same files from any working directory."""
        folders = assignments("packages", self.packages)
        packages = tuple(f"{name}={os.path.abspath(os.path.expanduser(path))}" for name, path in folders.items())
        return dataclasses.replace(self, robot=name_or_absolute_path(self.robot), packages=packages)

    def load(self, robot: str, *, floating: bool, floor: bool | None = None) -> Model:
        """Load a name or a file with these settings. MJCF says for itself whether it is `floating`."""
        if not robot:
            raise AbreastError('This task needs a robot: --robot FILE, or config={"robot": FILE}.')
        options: dict[str, Any] = {"repair_inertia": self.repair_inertia or None, "floor": floor}
        if is_usd_file(robot):
            options["floating"] = floating
            options["actuators"] = _in_place_of_rigid_drives(robot, options)
        elif not is_robot_name(robot) and xml.parse(Path(os.path.expanduser(robot))).tag != "mujoco":
            options["packages"] = assignments("packages", self.packages)
            options["xacro_args"] = assignments("xacro_args", self.xacro_args)
            options["floating"] = floating
        return load(robot, **options)


def use_training_options(spec: mujoco.MjSpec, timestep: float, *, pyramidal: bool) -> list[str]:
    """Use the implicitfast integrator, a solver that converges, and maybe `pyramidal` cones. Return any notes."""
    options, defaults = spec.option, mujoco.MjOption()
    options.solver = defaults.solver
    options.iterations = defaults.iterations
    options.ls_iterations = defaults.ls_iterations
    options.timestep = timestep
    options.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    is_elliptic = int(options.cone) == int(mujoco.mjtCone.mjCONE_ELLIPTIC)
    if not pyramidal or not (is_elliptic or options.noslip_iterations):
        return []
    options.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
    options.impratio = 1.0
    options.noslip_iterations = 0
    return ["Friction uses pyramidal cones, in place of the file's elliptic cones or noslip."]


def _in_place_of_rigid_drives(file: str, options: dict[str, Any]) -> str | None:
    """Return the `actuators=` that drops an importer's gains, such as 1e7, which Isaac Lab's tasks replace too."""
    with warnings.catch_warnings(action="ignore", category=AbreastWarning):  # The second load gives those that apply.
        source = load(file, **options).source
    if not (isinstance(source, UsdSource) and source.has_rigid_drives):
        return None
    return "torque" if source.linkages else "none"  # Motors tell a linkage's drivers from its passive joints.
