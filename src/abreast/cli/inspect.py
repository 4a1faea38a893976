"""abreast inspect"""

from typing import Literal

import tyro

from abreast.cli import printable
from abreast.model.load import load
from abreast.sim.sim import Sim


def inspect(robot: str, /, emit: Literal["llvm", "asm", "ptx"] | None = None) -> None:
    """Describe a robot, or print the code that steps it.

    Args:
        robot: A name, or a URDF or MJCF file.
        emit: Print the step kernel: LLVM IR or assembly for this processor, or PTX for a GPU, which needs none.
    """
    model = load(robot)
    print(Sim(model).source(emit) if emit else printable(model))


def main(arguments: list[str]) -> None:
    tyro.cli(inspect, args=arguments, prog="abreast inspect")
