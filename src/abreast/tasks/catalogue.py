"""Tasks by name: those that come with abreast, and those in a Python file of the user's."""

import dataclasses
import importlib.util
import inspect
import sys
import typing
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import abreast.kernel as K
from abreast.env.adapters.gymnasium_task import PREFIX, GymnasiumTask
from abreast.env.task import Task
from abreast.env.vector_env import TaskEnv
from abreast.errors import AbreastError, unknown_name
from abreast.settings import updated
from abreast.tasks.arms import lift, reach, spin
from abreast.tasks.classic import cartpole, locomotion
from abreast.tasks.drones import formation, hover, navigate, payload, race, track
from abreast.tasks.legged.walk import walk
from abreast.tasks.legged.walk_config import WalkConfig, WalkWeights
from abreast.tasks.spacecraft import manoeuvres
from abreast.tasks.wheeled import games


class Entry(NamedTuple):
    summary: str
    config: Any  # the default settings, or None if it has none
    build: Callable[[str, Any], Any]


def _of(function: Callable[..., Task], config: Any = None, ppo: Mapping[str, Any] | None = None) -> Entry:
    def build_with(name: str, given: Any) -> Task:
        task = function(name) if config is None else function(name, given)
        return task if ppo is None else dataclasses.replace(task, ppo=ppo)

    return Entry(str(inspect.getdoc(function)), config, build_with)


_GO1 = WalkConfig(
    robot="go1",
    feet=("FR_foot", "FL_foot", "RR_foot", "RL_foot"),
    pose=(0.0, 0.9, -1.8) * 4,
    kp=35.0,
    kd=0.5,
    armature=0.005,
    gait_frequency=2.0,
    swing_height=0.07,
)
_GO1_ROUGH = dataclasses.replace(
    _GO1,
    terrain=("slope_up", "slope_down", "steps_up", "steps_down", "rough"),
    self_collision=False,
    pose=(0.0, 0.8, -1.6) * 4,
    swing_height=0.11,
    action_scale=0.3,
    weights=WalkWeights(swing_height=-1.5, bounce=-0.5, tilt=-1.0, posture=-0.05),
)
_G1 = WalkConfig(
    robot="g1",
    feet=("left_ankle_roll_link", "right_ankle_roll_link"),
    pose=(-0.25, 0.0, 0.0, 0.5, -0.25, 0.0) * 2
    + (0.0,) * 3
    + (0.2, 0.2, 0.0, 0.9, 0.0, 0.0, 0.0, 0.2, -0.2, 0.0, 0.9, 0.0, 0.0, 0.0),
    kp=100.0,
    kd=3.0,
    stiffness=("*knee*=1.5", "*ankle*=0.4", "waist*=2", "*hip*=1", "*=0.4"),
    still=("waist*", "*shoulder*", "*elbow*", "*wrist*"),
    armature=0.02,
    self_collision=False,
    gait_frequency=1.4,
    swing_height=0.09,
    action_scale=0.3,
    weights=WalkWeights(posture=-0.3, wobble=-0.05),
)
_TASKS = {
    "go1-walk": _of(walk, _GO1, {"samples": 3_000_000})._replace(
        summary="A Unitree Go1 trots at the commanded velocity on flat ground."
    ),
    "walk": Entry("The same for any legged robot: --robot FILE.", WalkConfig(), walk),
    "go1-rough": Entry("The Go1 crosses slopes, steps and rough ground.", _GO1_ROUGH, walk),
    "g1-walk": _of(walk, _G1, {"samples": 8_000_000, "discount": 0.98})._replace(
        summary="A Unitree G1 humanoid walks at the commanded velocity, and takes pushes."
    ),
    "panda-reach": _of(reach.reach, reach.ReachConfig(), reach.PPO),
    "panda-lift": _of(lift.lift, lift.LiftConfig(), lift.PPO),
    "allegro-spin": _of(spin.spin, spin.SpinConfig(), spin.PPO),
    "drone-hover": _of(hover.hover, hover.HoverConfig(), hover.PPO),
    "drone-track": _of(track.track, track.TrackConfig(), track.PPO),
    "drone-race": _of(race.race, race.RaceConfig(), race.PPO),
    "drone-payload": _of(payload.payload, payload.PayloadConfig(), payload.PPO),
    "drone-navigate": _of(navigate.navigate, navigate.NavigateConfig(), navigate.PPO),
    "drone-formation": _of(formation.formation, formation.FormationConfig(), formation.PPO),
    "spacecraft-pose": _of(manoeuvres.pose, manoeuvres.PoseConfig(), manoeuvres.PPO),
    "spacecraft-dock": _of(manoeuvres.dock, manoeuvres.DockConfig(), manoeuvres.DOCK_PPO),
    "wheeled-navigation": _of(games.navigation, games.TeamConfig(), games.PPO),
    "wheeled-foraging": _of(games.foraging, games.ForagingConfig(), games.PPO),
    "wheeled-predator-prey": _of(games.predator_prey, games.PredatorPreyConfig(), games.PPO),
    "ant": _of(locomotion.ant),
    "half-cheetah": _of(locomotion.half_cheetah),
    "hopper": _of(locomotion.hopper),
    "walker2d": _of(locomotion.walker2d),
    "humanoid": _of(locomotion.humanoid),
    "cartpole": _of(cartpole.from_state),
    "cartpole-no-velocity": _of(cartpole.without_velocity),
    "cartpole-pixels": _of(cartpole.from_pixels),
}


def names() -> list[str]:
    return list(_TASKS)


def is_known(name: object) -> bool:
    """Whether a name is enough to build it again, with no code of the user's."""
    return isinstance(name, str) and (name in _TASKS or name.startswith(PREFIX))


def is_file(name: object) -> bool:
    """Whether that names a task as FILE.py or FILE.py:NAME."""
    return isinstance(name, str) and (name.endswith(".py") or name.rpartition(":")[0].endswith(".py"))


def entry(name: str) -> Entry:
    if is_file(name):
        return _from_file(name)
    if not isinstance(name, str) or name not in _TASKS:
        raise AbreastError(f"{unknown_name('task', name, _TASKS)} Or give your own Python file, or gymnasium:ID.")
    return _TASKS[name]


_imported: dict[tuple[Path, bytes], Any] = {}


def _imported_file(path: Path) -> Any:
    """Each version of a file runs once, with its folder searched for what it imports."""
    if not path.is_file():
        raise AbreastError(f"{path} does not exist.")
    key = path, path.read_bytes()
    if key not in _imported:
        spec: Any = importlib.util.spec_from_file_location(f"abreast_task_{uuid.uuid4().hex}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))
        try:
            exec(compile(key[1], path, "exec"), vars(module))
        finally:
            sys.path.remove(str(path.parent))
        _imported[key] = module
    return _imported[key]


def _from_file(name: str) -> Entry:
    file, _, attribute = (name, "", "task") if name.endswith(".py") else name.rpartition(":")
    found = getattr(_imported_file(Path(file).expanduser().absolute()), attribute, None)
    if isinstance(found, (Task, GymnasiumTask)):
        return Entry("", None, lambda *_: found)
    wanted = (
        f"{file} needs `{attribute}`: a Task, or a function that returns one. To use another name, give {file}:NAME."
    )
    if not inspect.isfunction(found):
        raise AbreastError(wanted)
    kinds = [typing.get_type_hints(found).get(parameter) for parameter in inspect.signature(found).parameters]
    try:
        (config,) = (
            [kind() for kind in kinds if isinstance(kind, type) and dataclasses.is_dataclass(kind)] if kinds else [None]
        )
    except (TypeError, ValueError):
        raise AbreastError(
            f"{attribute}() in {file} may take one argument: a dataclass with a default in every field."
        ) from None

    def build_own(_: str, config: Any) -> Task:
        task = found(config) if kinds else found()
        if not isinstance(task, Task):
            raise AbreastError(wanted)
        return dataclasses.replace(task, config=config) if type(task.config) is not type(config) else task

    return Entry("", config, build_own)


def build(task: str | Task, config: Any = None) -> Task:
    """The task of that name, or in that Python file. `config` is its settings, or a dict of those to change."""
    found = None if isinstance(task, Task) else entry(task)
    if config is not None and (found is None or found.config is None):
        raise AbreastError("This task takes no config=: it has no settings, or is a Task that is already built.")
    if found is None:
        return typing.cast(Task, task)
    return found.build(str(task), None if found.config is None else updated(found.config, config))


def build_any(task: Any, config: Any = None) -> Task | GymnasiumTask:
    """Also Gymnasium's environments: "gymnasium:ID", a vector environment or a `GymnasiumTask`."""
    if isinstance(task, TaskEnv):
        task = task.task
    if isinstance(task, Task) or (isinstance(task, str) and not task.startswith(PREFIX)):
        return build(task, config)
    if config is not None:
        raise AbreastError("Gymnasium's environments take no config=. Make one with its own options, and give that.")
    return (
        task
        if isinstance(task, GymnasiumTask)
        else GymnasiumTask(task.removeprefix(PREFIX) if isinstance(task, str) else task)
    )


def make(
    task: str | Task,
    worlds: int = 1024,
    device: str | K.Device = "cpu",
    config: Any = None,
    *,
    threads: int | None = None,
    engine: str = "abreast",
    copy: bool = True,
    autoreset_mode: Any = "SameStep",
) -> TaskEnv:
    """A `gymnasium.vector.VectorEnv` of a task.

    Args:
        engine: "mujoco" has MuJoCo do the physics, with the same terms and random draws.
        copy: False returns views that the next step overwrites.
        autoreset_mode: a `gymnasium.vector.AutoresetMode`, or "SameStep", "NextStep" or "Disabled".
    """
    if not isinstance(built := build(task, config), Task):
        raise AbreastError(f"{built.name} does its own physics. Use gymnasium.make_vec().")
    return TaskEnv(built, worlds, K.get_device(device, threads), engine, copy, autoreset_mode)
