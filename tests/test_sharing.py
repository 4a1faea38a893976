"""Threads and processes work at once, on one cache."""

import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
from concurrent.futures import ThreadPoolExecutor

sys.modules["torch"] = None  # Simulating and planning must do without it.
import abreast as ab

arm = ab.load(sys.argv[1])

def work(k):
    if k % 2:
        return ab.Kinematics(arm).pose([0.5, 0.25], "lower").position.tolist()
    sim = ab.Sim(arm, 37)
    sim.qpos[:] = 0.5
    for _ in range(50):
        sim.step(4)
    return sim.qpos[-1].tolist()

print(list(ThreadPoolExecutor(int(sys.argv[2])).map(work, range(6))))
"""


def test_processes_of_threads_compile_into_one_empty_cache(tmp_path):
    def start(threads):
        command = [sys.executable, "-c", PROGRAM, Path(__file__).parent / "stored/1/arm.xml", str(threads)]
        return subprocess.Popen(command, env=os.environ | {"ABREAST_CACHE": str(tmp_path)}, stdout=subprocess.PIPE)

    together = [process.communicate()[0] for process in [start(6) for _ in range(3)]]
    alone = start(1).communicate()[0]
    assert alone.startswith(b"[[") and together == [alone] * 3
    assert not list(tmp_path.rglob("*.partial"))


def test_importing_and_asking_for_help_load_nothing_heavy():
    code = (
        "import sys, abreast.cli; abreast.cli.main(['--help']); print({'numpy', 'torch', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
