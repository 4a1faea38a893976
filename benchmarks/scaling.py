"""Measures the time from `import` to the Go1's first step, and how time and memory grow with the number of worlds."""

import compileall
import os
import subprocess
import sys
import tempfile
import tracemalloc

import tyro
from scenes import SCENES, available, rounded
from simulation import abreast_rate

import abreast as ab

FIRST_STEP = """
import sys, time
start = time.perf_counter()
import abreast as ab
ab.Sim(ab.load(sys.argv[1]), worlds=4096).step()
print(time.perf_counter() - start)
"""


def start_up(source):
    """Returns the seconds to the first step with an empty cache, and the best of three with a full cache."""
    compileall.compile_dir(ab.__path__[0], quiet=1)  # pip does this too, except in an editable install.
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_STEP, str(source)]
        environment = os.environ | {"ABREAST_CACHE": cache}
        cold, *cached = (float(subprocess.check_output(command, env=environment)) for _ in range(4))
    return cold, min(cached)


def allocated(model, worlds, **options):
    """Returns the bytes of a simulation's arrays after a step, which NumPy reports to tracemalloc."""
    tracemalloc.start()
    sim = ab.Sim(model, worlds, **options)
    sim.step()
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(False, 0)])
    tracemalloc.stop()
    return sum(trace.size for trace in arrays.traces)


def main(threads: int = 2) -> None:
    """Time the start of every Go1 scene, and then grow the first of them."""
    scenes = list(available(["Go1"]))
    print("| Scene | First step, cold | Cached |\n|---|---|---|")
    for name, _ in scenes:
        cold, cached = start_up(SCENES[name])
        print(f"| {name} | {cold:.1f} s | {cached:.1f} s |", flush=True)
    name, model = scenes[0]
    print(f"\n| Worlds of {name} | Steps/s | Bytes for each world |\n|---|---|---|")
    for worlds in (4096, 12_288, 40_960):
        rate = abreast_rate(model, worlds, ab.kernel.Cpu(threads), 5)
        print(f"| {worlds:,} | {rounded(rate)} | {allocated(model, worlds) / worlds:,.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
