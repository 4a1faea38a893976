"""Physics steps per second on a GPU, beside MJX on the same one."""

import os

# JAX would otherwise take most of the card's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import mujoco
import tyro
from scenes import available, workload
from simulation import abreast_rate, best_rate

import abreast as ab


def mjx_rate(model, worlds, device, repeats=3):
    import jax
    from mujoco import mjx

    mj = model.to_mujoco()
    controls, hold = workload(mj, worlds)
    data = mujoco.MjData(mj)
    mujoco.mj_resetDataKeyframe(mj, data, 0 if mj.nkey else -1)
    mx, start = mjx.put_model(mj, device, impl="jax"), mjx.put_data(mj, data, device, impl="jax")

    def period(state, ctrl):
        return jax.lax.fori_loop(0, hold, lambda _, own: mjx.step(mx, own), state.replace(ctrl=ctrl)), None

    def episode(own_controls):
        last = jax.lax.scan(period, start, own_controls)[0]
        return last.qpos, last.sensordata

    controls = jax.device_put(controls.astype("float32"), device)
    run = jax.jit(jax.vmap(episode, in_axes=1)).lower(controls).compile()
    return best_rate(worlds, lambda: None, lambda: jax.block_until_ready(run(controls)), repeats)


def main(
    scenes: tuple[str, ...] = ("feet", "Ant"),
    worlds: tuple[int, ...] = (1024, 4096, 16_384, 65_536, 262_144),
    device: str = "cuda",
) -> None:
    """Compiling is left out on both sides. `--device cpu` runs both on the CPU."""
    try:
        ours = ab.kernel.get_device(device)
    except ab.AbreastError:
        return print("Not measured: this machine has no GPU that abreast can use.")
    import jax

    theirs = jax.devices("cpu" if device == "cpu" else "gpu")[0]
    print(f"{theirs.device_kind}; MJX {mujoco.__version__}; JAX {jax.__version__}\n")
    print("| Scene | Worlds | abreast, steps/s | MJX, steps/s | Ratio |\n|---|---|---|---|---|")
    for name, model in available(scenes):
        for count in worlds:
            rate = abreast_rate(model, count, ours)
            try:
                peer = mjx_rate(model, count, theirs)
                print(f"| {name} | {count:,} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.1f}× |", flush=True)
            except jax.errors.JaxRuntimeError as error:
                print(f"| {name} | {count:,} | {rate:,.0f} | {str(error).partition(':')[0]} | |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
