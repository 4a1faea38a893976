"""Prints a digest of the code that each workload compiles, to show that a change leaves the kernels as they were.

    python .ci/kernels.py > before.txt          # on the old commit
    python .ci/kernels.py --against before.txt  # on the new one

A kernel's file in the cache is named by a hash of its LLVM IR, so this notes which files each workload opens. It uses
public names only, and therefore runs on any version. Each workload runs in a forked process, so that none finds a
kernel that another has loaded.
"""

import contextlib
import functools
import hashlib
import io
import multiprocessing
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro

import abreast as ab

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = "04_own_kernel 06_plan 08_fit_a_drone 09_sensors 10_move 11_kinodynamic 12_mpc_drone 13_mpc_arm 15_pack"
SCENES = {
    "go1": "unitree_go1/scene.xml",
    "leap": "leap_hand/playground/scene_mjx_cube.xml",
    "panda": "franka_emika_panda/mjx_single_cube.xml",
}


def step_task(name):
    """Takes one step of a task, which compiles its kernels."""
    env = ab.make(name, 4)
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape, np.float32))


def step_scene(file):
    ab.Sim(ab.load(file), 4).step()


def run_example(name):
    """Runs an example as a program without arguments."""
    sys.argv = [name]
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def workloads(models):
    """Returns the functions whose kernels are compared, by name."""
    return {
        **{f"task/{name}": functools.partial(step_task, name) for name in ab.tasks.names() if name != "walk"},
        **{f"sim/{name}": functools.partial(step_scene, models / file) for name, file in SCENES.items()},
        **{f"example/{name}": functools.partial(run_example, name) for name in EXAMPLES.split()},
        "render/go1": lambda: ab.render(ab.Sim(ab.load("go1"))),
    }


def send_digest(workload, pipe):
    """Runs a workload, and sends the number of kernel files that it opened and a hash of their names."""
    keys = set()

    def note(event, arguments):
        if event == "open" and (match := re.search(r"kernels/([0-9a-f]{64})\.bin$", str(arguments[0]))):
            keys.add(match[1])

    sys.addaudithook(note)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        workload()
    pipe.send(f"{len(keys)} {hashlib.sha256(''.join(sorted(keys)).encode()).hexdigest()[:16]}")


def digest(workload):
    """Returns a workload's digest from a forked process, or "failed" if the workload raises an error."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=send_digest, args=(workload, sender))
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else "failed"


def main(
    only: tuple[str, ...] = (), /, against: Path | None = None, models: Path = ROOT.parent / "shared/data/models"
) -> None:
    """Digest the workloads whose names contain any of `only`. `models` holds MuJoCo Menagerie's robots."""
    before = dict(line.split(" ", 1) for line in against.read_text().splitlines()) if against else {}
    differing = []
    for name, workload in workloads(models).items():
        if only and not any(word in name for word in only):
            continue
        result = digest(workload)
        print(name, result, flush=True)
        if result == "failed" or (against and result != before.get(name)):
            differing.append(name)
    if differing:
        raise SystemExit(f"These differ or failed: {', '.join(differing)}")


if __name__ == "__main__":
    tyro.cli(main)
