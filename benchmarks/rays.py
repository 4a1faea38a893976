"""Rays per second of a 64×64 camera on one thread: among primitives beside MuJoCo, and on a mesh beside Embree."""

import timeit

import mujoco
import numpy as np
import trimesh
import tyro
from embreex import mesh_construction, rtcore_scene

import abreast as ab

CAMERA = ab.RayCamera("eye", far=100.0, groups=(0,))


def cameras(model, worlds, places):
    """Each looks at the origin."""
    sim = ab.Sim(model.with_object(ab.Sphere(0.01, name="eye"), "mocap"), worlds, threads=1, sensors={"camera": CAMERA})
    yaw, pitch = (
        np.arctan2(-places[:, 1], -places[:, 0]) / 2,
        np.arcsin(places[:, 2] / np.linalg.norm(places, axis=1)) / 2,
    )
    turns = [
        np.cos(yaw) * np.cos(pitch),
        -np.sin(yaw) * np.sin(pitch),
        np.cos(yaw) * np.sin(pitch),
        np.sin(yaw) * np.cos(pitch),
    ]
    sim.mocap_pos[:, -1], sim.mocap_quat[:, -1] = places, np.transpose(turns)
    return sim


def rays_of(reading):
    """The starts and the directions, in the world."""
    frames = reading.frame.astype(float)
    return frames[:, :, 3].copy(), CAMERA.pattern().directions.reshape(-1, 3) @ frames[:, :, :3].transpose(0, 2, 1)


def report(label, sim, peer, distances, geoms=None):
    reading = sim.read("camera")
    ours, theirs = np.min(
        [[timeit.timeit(own, number=1) for own in (lambda: sim.read("camera"), peer)] for _ in range(9)], 0
    )
    agree = (
        abs(reading.distance.reshape(distances.shape) - np.where((distances < 0) | (distances > 100), 100, distances))
        < 1e-4
    )
    agree &= True if geoms is None else (reading.geom.reshape(geoms.shape) == geoms) | (distances > 100)
    rates = f"{distances.size / ours / 1e6:.1f}M | {distances.size / theirs / 1e6:.1f}M | {theirs / ours:.1f}×"
    print(f"| {label} | {np.mean(reading.geom >= 0):.0%} | {rates} | {agree.mean():.3%} |", flush=True)


def among_primitives(count, worlds, rng):
    obstacles = ab.Obstacles(count, (-5, -5, 0), (5, 5, 3))
    sim = cameras(
        ab.empty_model().with_robot(obstacles.model()), worlds, rng.uniform((-6, -6, 1), (6, 6, 2), (worlds, 3))
    )
    obstacles.scatter(sim)
    mj, (starts, ways) = sim.model.to_mujoco(), rays_of(sim.read("camera"))
    datas, geoms, distances = (
        [mujoco.MjData(mj) for _ in starts],
        np.empty(ways.shape[:2], np.int32),
        np.empty(ways.shape[:2]),
    )
    for data, positions, turns in zip(datas, sim.mocap_pos, sim.mocap_quat, strict=True):
        data.mocap_pos, data.mocap_quat = positions, turns
        mujoco.mj_forward(mj, data)

    def peer():
        for k, data in enumerate(datas):
            mujoco.mj_multiRay(
                mj, data, starts[k], ways[k].ravel(), None, True, mj.nbody - 1, geoms[k], distances[k], None, 4096, 1e3
            )

    peer()
    report(f"{count} primitives, `mj_multiRay`", sim, peer, distances, geoms)


def on_mesh(label, mesh, places):
    sim = cameras(
        ab.empty_model(floor=False).with_object(ab.Mesh((mesh.vertices, mesh.faces)), "fixed"), len(places), places
    )
    (starts, ways), scene = rays_of(sim.read("camera")), rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32))
    starts, ways = starts.repeat(4096, 0).astype(np.float32), ways.reshape(-1, 3).astype(np.float32)
    distances = scene.run(starts, ways, query="DISTANCE")
    report(
        f"{label}, {len(mesh.faces):,} triangles, embreex",
        sim,
        lambda: scene.run(starts, ways, query="DISTANCE"),
        distances,
    )


def main(worlds: int = 32, primitives: tuple[int, ...] = (50, 200, 1000)) -> None:
    """abreast's time includes placing the geoms and the camera. The peers' does not."""
    rng = np.random.default_rng(0)
    print("| Scene and peer | Rays that hit | abreast, rays/s | Peer | Ratio | Agree to 0.1 mm |\n" + "|---" * 6 + "|")
    for count in primitives:
        among_primitives(count, worlds, rng)
    around = rng.normal(size=(worlds, 3))
    around /= np.linalg.norm(around, axis=1, keepdims=True)
    torus = trimesh.creation.torus(1.0, 0.45, 280, 180)
    torus.vertices += torus.vertex_normals * 0.04 * np.sin(14 * torus.vertices).prod(1, keepdims=True)
    on_mesh("A bumpy torus", torus, 2.0 * around)
    balls = [
        trimesh.creation.icosphere(3, rng.uniform(0.2, 0.6)).apply_translation(rng.uniform(-3, 3, 3)) for _ in range(79)
    ]
    on_mesh("Scattered balls", trimesh.util.concatenate(balls), 4.0 * around)


if __name__ == "__main__":
    tyro.cli(main)
