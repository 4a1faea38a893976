"""Build a tower of boxes without XML, give each world its own sizes, and try many futures from one moment."""

import numpy as np

import abreast as ab

model = ab.empty_model()
for level in range(3):
    model = model.with_object(ab.Box((0.1, 0.1, 0.1), ab.Pose([0, 0, 0.06 + 0.12 * level]), name=f"box{level}"))
model = model.with_object(ab.Sphere(0.04, ab.Pose([-0.5, 0, 0.04]), name="ball"), mass=0.5)

# The lowest box has a different size in each world.
sim = ab.Sim(model, worlds=64, vary=["geom_size"])
base_scale = np.linspace(0.6, 1.2, sim.worlds)
sim.params["geom_size"][:, sim.geom_names.index("box0")] *= base_scale[:, None]
sim.step(250)
rest_heights = sim.pose("box2").position[:, 2].copy()
print(f"The top box rests at {rest_heights[::21].round(3)} m. The first world has {sim.contacts().count[0]} contacts.")

# Every world becomes a copy of world 40, with its sizes, and then throws the ball at a different speed.
sim.restore(sim.snapshot()[40])
ball_speeds = np.linspace(0, 8, sim.worlds)
sim.qvel[:, -6] = ball_speeds  # The ball's free joint comes last, and its first velocity is along x.
sim.step(750)
toppled = sim.pose("box2").position[:, 2] < 0.2
print(f"The slowest ball that topples the tower starts at {ball_speeds[toppled].min():.1f} m/s.")
