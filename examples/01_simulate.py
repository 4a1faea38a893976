"""Drop a thousand Go1s of different masses, and see how low each one crouches."""

import numpy as np

import abreast as ab

sim = ab.Sim(ab.load("go1"), worlds=1000, vary=["body_mass", "body_inertia"])
scale = np.linspace(0.5, 2.0, sim.worlds)
sim.params["body_mass"] *= scale[:, None]
sim.params["body_inertia"] *= scale[:, None, None]

sim.reset(keyframe="standing")
sim.qpos[:, 2] += 0.1
sim.step(1000)

heights, loads = sim.pose("trunk").position[:, 2], -sim.contact_force("floor")[:, 2]
for world in range(0, sim.worlds, 333):
    print(f"{scale[world]:.1f} × the mass: trunk at {heights[world]:.3f} m, {loads[world]:.0f} N on the floor")
