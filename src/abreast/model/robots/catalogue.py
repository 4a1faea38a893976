"""Robots that load by name, from installed packages."""

import importlib.metadata
import importlib.util
from dataclasses import dataclass, field
from pathlib import Path

from abreast.errors import AbreastError, unknown_name
from abreast.model.options import Options, Servo
from abreast.model.robots.named_vehicles import FLEET


@dataclass(frozen=True)
class Entry:
    path: Path
    options: Options = field(default_factory=Options)
    overlapping: tuple[tuple[str, str], ...] = ()  # links that its file wrongly lets collide


def _legged(kp: float, kd: float, armature: float) -> Options:
    return Options(floating=True, floor=True, actuators=Servo(kp, kd), armature=armature)


# Short names in example-robot-data: the file's name without its extension, and what makes it ready to simulate.
_PRESETS = {
    "go1": ("go1", _legged(35.0, 0.5, 0.005)),
    "go2": ("go2", _legged(35.0, 0.5, 0.01)),
    "a1": ("a1", _legged(35.0, 0.5, 0.005)),
    "solo12": ("solo12", _legged(5.0, 0.1, 0.0004)),
    "anymal_b": ("anymal_b_simple_description/anymal", _legged(100.0, 2.0, 0.05)),
    "anymal_c": ("anymal_c_simple_description/anymal", _legged(100.0, 2.0, 0.05)),
    # The file gives its joints 5 to 12 N m of dry friction, where the real motors give 0.7 N m.
    "allegro": (
        "allegro_right_hand",
        Options(actuators=Servo(3.0, 0.1), armature=0.001, damping=0.02, friction=0.0, effort=0.7),
    ),
    "g1": ("g1_29dof_rev_1_0", _legged(100.0, 2.0, 0.01)),
    "ur5": ("ur5_robot", Options()),
    "ur10": ("ur10_robot", Options()),
}
_OVERLAPPING = {"allegro": (("palm_link", "link_13.0"),)}
_GYMNASIUM = {"walker2d": "walker2d_v5", "pusher": "pusher_v5"}  # the files of Gymnasium's v5 environments


def find_robot(name: str) -> Entry:
    wanted = name.replace("-", "_").casefold()
    entries = _gymnasium_robots()
    if wanted not in entries:
        entries |= _example_robots()
    if wanted in entries:
        return entries[wanted]
    if wanted in _PRESETS or not _example_robots():
        raise AbreastError(
            f"{name!r} is neither a file nor one of Gymnasium's robots ({', '.join(entries)}). Other named robots come "
            "from the example-robot-data package, with abreast's 'robots' extra. Run: pip install example-robot-data"
        )
    raise AbreastError(
        f"{unknown_name('robot or file', name, sorted({*entries, *FLEET}))} ab.robot_names() lists them all."
    )


def robot_names() -> list[str]:
    """The names that `load` takes, with the packages that are installed."""
    return sorted({*_gymnasium_robots(), *_example_robots(), *FLEET})


def _gymnasium_robots() -> dict[str, Entry]:
    spec = importlib.util.find_spec("gymnasium")
    if spec is None or spec.origin is None:
        return {}
    folder = Path(spec.origin).parent / "envs" / "mujoco" / "assets"
    names = [path.stem for path in sorted(folder.glob("*.xml")) if path.stem not in _GYMNASIUM.values()]
    return {name: Entry(folder / f"{_GYMNASIUM.get(name, name)}.xml") for name in names}


def _example_robots() -> dict[str, Entry]:
    try:
        package = importlib.metadata.distribution("example-robot-data")
    except importlib.metadata.PackageNotFoundError:
        return {}
    folder = Path(str(package.locate_file("cmeel.prefix/share/example-robot-data/robots")))
    paths = sorted(folder.glob("*/*/*.urdf"))
    by_file = {f"{path.parent.parent.name}/{path.stem}": path for path in paths}
    stems = [path.stem for path in paths]
    unique = {path.stem: path for path in paths if stems.count(path.stem) == 1}
    entries = {stem.replace("-", "_").casefold(): Entry(path) for stem, path in unique.items()}
    files = by_file | unique
    return entries | {
        name: Entry(files[file], options, _OVERLAPPING.get(name, ()))
        for name, (file, options) in _PRESETS.items()
        if file in files
    }
