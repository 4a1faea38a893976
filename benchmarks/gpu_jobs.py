"""Times whole jobs on a GPU, beside the same machine's CPU: a task's steps, training, planning and a camera."""

import statistics
import tempfile
import time

import numpy as np
import tyro
from scenes import NO_GPU, rounded

import abreast as ab

START = [0.9, 0.1, 0, -2.0, 0, 2.1, 0.8]


def seconds(job, repeats=10):
    """Returns the median time of a job, without the first call, which compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def task_steps(device, worlds=16_384, steps=20):
    """Returns the control steps per second of go1-walk, with the actions already on the device."""
    env = ab.make("go1-walk", worlds, device, copy=False)
    env.reset(seed=0)
    noise = np.random.default_rng(0).normal(size=(steps, worlds, 12)).astype(np.float32)
    actions = [env.device.asarray(action) for action in noise]

    def job():
        for action in actions:
            env.step(action)
        env.device.synchronize()

    return rounded(worlds * steps / seconds(job, 3))


def training(device):
    """Returns the seconds that go1-walk takes to train, and the policy's velocity error."""
    with tempfile.TemporaryDirectory() as folder:
        run = ab.train("go1-walk", folder, device=device)
        return f"{run.latest().history[-1]['seconds']:.1f} ({ab.evaluate(run)['velocity_error']:.3f} m/s)"


def plans(device, count):
    """Returns the milliseconds that `count` plans around a post take together."""
    planner = ab.Planner(ab.load("panda"), "arm", device)
    post = ab.Scene([ab.Cylinder(0.04, 0.6, ab.Pose([0.5, 0, 0.3]))])
    goals = np.array([-0.9, *START[1:]]) + np.random.default_rng(0).uniform(-0.2, 0.2, (4 * count + 8, 7))
    goals = goals[planner.valid(goals, post)][:count]

    def job():
        results = planner.plan_batch(START, goals, post) if count > 1 else [planner.plan(START, goals[0], post)]
        assert all(plan.solved for plan in results)

    return f"{1e3 * seconds(job, 5):.2f}"


def depth_images(device, worlds=1024):
    """Returns the depth images per second, with one physics step for each image."""
    obstacles = ab.Obstacles(50, (1, -3, 0), (8, 3, 3))
    camera = ab.RayCamera("world", ab.Pose([0, 0, 1.5]), width=64, height=64)
    sim = ab.Sim(obstacles.model(), worlds, device, sensors={"eye": camera})
    obstacles.scatter(sim)

    def job():
        sim.step()
        sim.read("eye")
        sim.device.synchronize()

    return rounded(worlds / seconds(job))


JOBS = {
    "`go1-walk`, 16,384 worlds: control steps/s": task_steps,
    "`go1-walk`, trained with its defaults: seconds (and the error)": training,
    "A Panda's certified plan around a post: ms": lambda device: plans(device, 1),
    "256 such plans in a batch: ms": lambda device: plans(device, 256),
    "64×64 depth images among 50 shapes, 1,024 worlds: images/s": depth_images,
}


def main(devices: tuple[str, ...] = ("cuda", "cpu"), only: str = "") -> None:
    """Time the jobs whose names contain `only`, on each device."""
    try:
        places = [ab.kernel.get_device(name) for name in devices]
    except ab.AbreastError:
        print(NO_GPU)
        return
    names = [f"CPU, {place.threads} cores" if place.name == "cpu" else place.gpu.name for place in places]
    print(f"| Job | {' | '.join(names)} |\n{'|---' * (1 + len(names))}|")
    for name, job in JOBS.items():
        if only in name:
            print(f"| {name} | {' | '.join(job(device) for device in devices)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
