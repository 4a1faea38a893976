"""The catalogue of robots that load by name, from the files of installed packages."""

import importlib.metadata
import importlib.util
from dataclasses import dataclass, field
from pathlib import Path

from abreast.errors import AbreastError, unknown_name
from abreast.model.options import LoadOptions, Servo
from abreast.model.robots.named_vehicles import NAMED_VEHICLES


@dataclass(frozen=True)
class NamedRobot:
    """A named robot's file, its preset options, and the pairs of links that its file wrongly lets collide."""

    path: Path
    options: LoadOptions = field(default_factory=LoadOptions)
    overlapping_links: tuple[tuple[str, str], ...] = ()


def _legged_options(kp: float, kd: float, armature: float) -> LoadOptions:
    return LoadOptions(floating=True, floor=True, actuators=Servo(kp, kd), armature=armature)


# For each short name, this gives the stem of a file in example-robot-data, and the options that it needs to simulate.
_PRESETS = {
    "go1": ("go1", _legged_options(35.0, 0.5, 0.005)),
    "go2": ("go2", _legged_options(35.0, 0.5, 0.01)),
    "a1": ("a1", _legged_options(35.0, 0.5, 0.005)),
    "solo12": ("solo12", _legged_options(5.0, 0.1, 0.0004)),
    "anymal_b": ("anymal_b_simple_description/anymal", _legged_options(100.0, 2.0, 0.05)),
    "anymal_c": ("anymal_c_simple_description/anymal", _legged_options(100.0, 2.0, 0.05)),
    # The file gives its joints 5 to 12 N m of dry friction, where the real motors give 0.7 N m.
    "allegro": (
        "allegro_right_hand",
        LoadOptions(actuators=Servo(3.0, 0.1), armature=0.001, damping=0.02, friction=0.0, effort=0.7),
    ),
    "g1": ("g1_29dof_rev_1_0", _legged_options(100.0, 2.0, 0.01)),
    "ur5": ("ur5_robot", LoadOptions()),
    "ur10": ("ur10_robot", LoadOptions()),
}
_OVERLAPPING_LINKS = {"allegro": (("palm_link", "link_13.0"),)}
_GYMNASIUM_FILES = {
    "walker2d": "walker2d_v5",
    "pusher": "pusher_v5",
}  # These are the files of Gymnasium's v5 environments


def canonical_name(name: str) -> str:
    """Return a robot's name in the form that the catalogue uses, so that case and hyphens do not matter."""
    return name.replace("-", "_").casefold()


def find_robot(name: str) -> NamedRobot:
    """Return the robot with that name, or raise an error that suggests a name or a package to install."""
    wanted = canonical_name(name)
    robots = _gymnasium_robots()
    if wanted not in robots:
        robots |= _example_robots()
    if wanted in robots:
        return robots[wanted]
    if wanted in _PRESETS or not _example_robots():
        raise AbreastError(
            f"{name!r} is neither a file nor one of Gymnasium's robots ({', '.join(robots)}). Other named robots come "
            "from the example-robot-data package, with abreast's 'robots' extra. Run: pip install example-robot-data"
        )
    raise AbreastError(
        f"{unknown_name('robot or file', name, sorted({*robots, *NAMED_VEHICLES}))} ab.robot_names() lists them all."
    )


def robot_names() -> list[str]:
    """Return the names that `load` takes, given the packages that are installed."""
    return sorted({*_gymnasium_robots(), *_example_robots(), *NAMED_VEHICLES})


def _gymnasium_robots() -> dict[str, NamedRobot]:
    spec = importlib.util.find_spec("gymnasium")
    if spec is None or spec.origin is None:
        return {}
    folder = Path(spec.origin).parent / "envs" / "mujoco" / "assets"
    names = [path.stem for path in sorted(folder.glob("*.xml")) if path.stem not in _GYMNASIUM_FILES.values()]
    return {name: NamedRobot(folder / f"{_GYMNASIUM_FILES.get(name, name)}.xml") for name in names}


def _example_robots() -> dict[str, NamedRobot]:
    """Return the URDFs of example-robot-data whose file names are unique, and those that have a preset."""
    try:
        package = importlib.metadata.distribution("example-robot-data")
    except importlib.metadata.PackageNotFoundError:
        return {}
    folder = Path(str(package.locate_file("cmeel.prefix/share/example-robot-data/robots")))
    paths = sorted(folder.glob("*/*/*.urdf"))
    by_file = {f"{path.parent.parent.name}/{path.stem}": path for path in paths}
    stems = [path.stem for path in paths]
    unique = {path.stem: path for path in paths if stems.count(path.stem) == 1}
    robots = {canonical_name(stem): NamedRobot(path) for stem, path in unique.items()}
    files = by_file | unique
    return robots | {
        name: NamedRobot(files[file], options, _OVERLAPPING_LINKS.get(name, ()))
        for name, (file, options) in _PRESETS.items()
        if file in files
    }
