"""The scenes, the workload and the helpers that the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import abreast as ab

# A folder with MuJoCo Menagerie's robots, and MuJoCo Playground's scenes under each one's playground/.
MODELS = Path(os.environ.get("ABREAST_MODELS", Path(__file__).parents[2] / "shared" / "data" / "models"))
SCENES = {
    "Go1, feet only": MODELS / "unitree_go1/playground/scene_mjx_feetonly_flat_terrain.xml",
    "Go2, scene_mjx.xml": MODELS / "unitree_go2/scene_mjx.xml",
    "Ant": "ant",
    "HalfCheetah": "half_cheetah",
    "Hopper": "hopper",
    "Walker2d": "walker2d",
    "Go1, URDF": "go1",
    "G1, feet only": MODELS / "unitree_g1/playground/scene_mjx_feetonly_flat_terrain.xml",
    "G1, scene_mjx.xml": MODELS / "unitree_g1/scene_mjx.xml",
    "Go1, scene.xml": MODELS / "unitree_go1/scene.xml",
    "LEAP hand with cube": MODELS / "leap_hand/playground/scene_mjx_cube.xml",
    "G1, scene.xml (meshes)": MODELS / "unitree_g1/scene.xml",
    "Panda with cube": MODELS / "franka_emika_panda/mjx_single_cube.xml",
}
NO_GPU = "Not measured: this machine has no GPU that abreast can use."
STEPS = 200  # physics steps in an episode
CONTROL_PERIOD = 0.02  # seconds


def available(wanted=()):
    """Yields (name, model) for the scenes whose names contain any of `wanted`, or for all if it is empty."""
    for name, source in SCENES.items():
        if wanted and not any(part.lower() in name.lower() for part in wanted):
            continue
        if isinstance(source, Path) and not source.exists():
            message = f"{name}: {source} is missing. Set ABREAST_MODELS."
            if wanted:
                raise SystemExit(message)
            print(message, file=sys.stderr)
        else:
            yield name, ab.load(source)


def workload(mj, worlds):
    """Returns an episode's random controls, as (periods, worlds, nu), and the number of steps in a period."""
    hold = round(CONTROL_PERIOD / mj.opt.timestep)
    # Controls are targets within 0.3 rad of the first keyframe's, or anywhere in range if there is no keyframe.
    low, high = (mj.key_ctrl[0] - 0.3, mj.key_ctrl[0] + 0.3) if mj.nkey else mj.actuator_ctrlrange.T
    return np.random.default_rng(0).uniform(low, high, (STEPS // hold, worlds, mj.nu)), hold


def rounded(rate):
    """Formats a rate to three significant figures."""
    return f"{float(f'{rate:.3g}'):,.0f}"


def command_seconds(arguments, cache):
    """Returns the wall time of an `abreast` command that keeps its kernels in the folder `cache`."""
    start = time.perf_counter()
    environment = os.environ | {"ABREAST_CACHE": cache}
    subprocess.run(
        [sys.executable, "-m", "abreast", *arguments], env=environment, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start
