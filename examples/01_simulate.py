"""Drop a thousand Go1 quadrupeds of different masses, and see how low each one crouches."""

import numpy as np

import abreast as ab

# `vary` names the parameters that may differ between worlds. All others are compiled in as constants.
sim = ab.Sim(ab.load("go1"), worlds=1000, vary=["body_mass", "body_inertia"])
mass_scale = np.linspace(0.5, 2.0, sim.worlds)
sim.params["body_mass"] *= mass_scale[:, None]
sim.params["body_inertia"] *= mass_scale[:, None, None]

sim.reset(keyframe="standing")
sim.qpos[:, 2] += 0.1  # Each robot starts 10 cm above the floor.
sim.step(1000)

trunk_heights = sim.pose("trunk").position[:, 2]
floor_loads = -sim.contact_force("floor")[:, 2]
for world in range(0, sim.worlds, 333):
    height, load = trunk_heights[world], floor_loads[world]
    print(f"{mass_scale[world]:.1f} × the mass: trunk at {height:.3f} m, {load:.0f} N on the floor")
