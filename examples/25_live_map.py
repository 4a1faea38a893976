"""Plan around a crate that only two depth cameras know of, and go straight again once it has been taken away."""

import numpy as np

import abreast as ab

LEFT = np.array([0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])
RIGHT = np.array([-0.9, 0.1, 0, -2.0, 0, 2.1, 0.8])

table = ab.Box((0.7, 1.4, 0.04), ab.Pose([0.55, 0, -0.02]), name="table")
crate = ab.Item("crate", [ab.Box((0.2, 0.12, 0.4))], ab.Pose([0.55, 0, 0.2]), mass=2.0)
cell = ab.Cell(ab.load("panda"), ab.Scene([table]), [crate], joints="arm", start=LEFT, threads=1)

# The cameras stand on either side, and look inward and 30° down. A sensor looks along its x axis.
tilt = ab.Pose([0, 0, 0], [np.cos(np.pi / 12), 0, np.sin(np.pi / 12), 0])
mounts = {"left": ab.Pose([0.7, 1.3, 1.0], [1, 0, 0, -1]), "right": ab.Pose([0.7, -1.3, 1.0], [1, 0, 0, 1])}
cameras = {
    name: ab.RayCamera("world", mount @ tilt, width=320, height=240, field_of_view=1.1, noise=0.002, far=4.0)
    for name, mount in mounts.items()
}
sim = cell.sim(sensors=cameras)

grid = ab.VoxelMap(resolution=0.02, name="map")
scene = cell.scene_with([grid])  # The scene follows the map's changes.


def look():
    """Fuse a picture from each camera. The mask keeps the robot, which both can see, out of the map."""
    robot = ab.RobotMask(cell.planner, cell.configuration(sim)[0], scene)
    for name in cameras:
        frame = ab.depth_frames(sim, name)[0]
        grid.integrate(frame.depth, frame.intrinsics, frame.pose, robot=robot, max_range=frame.max_range)
    print(grid)


look()
above_crate = [0.55, 0, 0.5]
print(f"A point 10 cm above the crate is {100 * grid.distance(above_crate):.1f} cm from the map.")
assert 0.1 - 0.02 * np.sqrt(3) < grid.distance(above_crate) <= 0.1

move = cell.planner.move(LEFT, RIGHT, scene)
assert move.solved, move.reason
truth = cell.scene_with(cell.items_in(sim))
assert cell.planner.valid(move.q, truth).all() and not cell.planner.valid((LEFT + RIGHT) / 2, truth)

# The arm goes around the crate under physics. Then somebody takes the crate to the far end of the table.
cell.follower(sim).run(move)
assert np.allclose(cell.configuration(sim)[0], RIGHT, atol=0.01)
cell.place(sim, "crate", ab.Pose([0.8, 0.6, 0.2]))
sim.step()

look()
back = cell.planner.plan(cell.configuration(sim)[0], LEFT, scene)
print(f"The way back has {len(back.path)} waypoints.")
assert len(back.path) == 2
