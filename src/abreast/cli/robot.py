"""The flags with which any command loads a robot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.settings import assignments


@dataclass(frozen=True)
class Loading:
    """How to read the robot."""

    srdf: Path | None = None
    """By default, one of the same name is looked for near the URDF."""
    packages: tuple[str, ...] = ()
    """NAME=FOLDER for ROS packages that are not found by themselves."""
    xacro_args: tuple[str, ...] = ()
    """NAME=VALUE for a xacro file's arguments."""
    floating: bool = False
    """Give a URDF's root a free joint."""
    floor: bool = False
    """Add a plane at z = 0."""
    actuators: Literal["servo", "torque", "none"] | None = None
    """What drives a URDF's joints."""
    no_self_collision: bool = False
    """Let the robot's links pass through each other."""
    repair_inertia: bool = False
    """Replace impossible inertias by the nearest possible ones."""

    def load(self, robot: str) -> Model:
        return load(
            robot,
            srdf=self.srdf,
            packages=assignments("--packages", self.packages),
            xacro_args=assignments("--xacro-args", self.xacro_args),
            floating=self.floating or None,
            floor=self.floor or None,
            actuators=self.actuators,
            self_collision=False if self.no_self_collision else None,
            repair_inertia=self.repair_inertia or None,
        )


LoadingFlags = Annotated[Loading, tyro.conf.arg(name=""), tyro.conf.FlagCreatePairsOff]
DEFAULT_LOADING = Loading()
