"""Put a scene together without XML, give each world its own sizes, and try many futures from one moment."""

import numpy as np

import abreast as ab

model = ab.empty_model()
for level in range(3):
    model = model.with_object(ab.Box((0.1, 0.1, 0.1), ab.Pose([0, 0, 0.06 + 0.12 * level]), name=f"box{level}"))
model = model.with_object(ab.Sphere(0.04, ab.Pose([-0.5, 0, 0.04]), name="ball"), mass=0.5)

sim = ab.Sim(model, worlds=64, vary=["geom_size"])
sim.params["geom_size"][:, sim.geom_names.index("box0")] *= np.linspace(0.6, 1.2, 64)[:, None]
sim.step(250)
print(
    "The top box rests at", sim.pose("box2").position[::21, 2].round(3), "m, on", sim.contacts().count[0], "contacts."
)

sim.restore(sim.snapshot()[40])  # Every world becomes world 40, with its sizes.
speeds = np.linspace(0, 8, 64)
sim.qvel[:, -6] = speeds
sim.step(750)
toppled = sim.pose("box2").position[:, 2] < 0.2
print(f"The slowest ball that topples it starts at {speeds[toppled].min():.1f} m/s.")
