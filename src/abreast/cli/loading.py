"""Every command that takes a robot shares these flags, which are the options of `ab.load`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from abreast.model.io.load import load
from abreast.model.model import Model
from abreast.settings import assignments


@dataclass(frozen=True)
class LoadFlags:
    """These flags say how to read the robot's file."""

    srdf: Path | None = None
    """The SRDF file. By default, abreast looks near the URDF for one of the same name."""
    packages: tuple[str, ...] = ()
    """Give NAME=FOLDER for each ROS package that abreast does not find by itself."""
    xacro_args: tuple[str, ...] = ()
    """Give NAME=VALUE for each argument of a xacro file."""
    floating: bool = False
    """Give the root of a URDF or USD robot a free joint."""
    floor: bool = False
    """Add a plane at z = 0."""
    actuators: Literal["servo", "torque", "none"] | None = None
    """The kind of actuator to give the joints of a URDF or USD robot."""
    no_self_collision: bool = False
    """Let the robot's links pass through each other."""
    repair_inertia: bool = False
    """Replace impossible inertias by the nearest possible ones."""
    decompose: tuple[str, ...] = ()
    """Name the meshes, geoms or links that collide as themselves and not as their hulls. "*" is all of them."""
    exclude: tuple[tuple[str, str], ...] = ()
    """Give pairs of links that never collide with each other."""
    variants: tuple[str, ...] = ()
    """Give SET=VARIANT for each variant to select in a USD file."""

    def load(self, robot: str) -> Model:
        """Load a robot by name or file. A switch that is off is passed as None, which keeps the robot's default."""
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
            decompose=self.decompose or None,
            exclude=self.exclude or None,
            variants=assignments("--variants", self.variants),
        )


# The empty name makes the flag --srdf, not --loading.srdf.
UnprefixedLoadFlags = Annotated[LoadFlags, tyro.conf.arg(name=""), tyro.conf.FlagCreatePairsOff]
DEFAULT_LOAD_FLAGS = LoadFlags()
