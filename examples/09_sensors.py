"""Drones with a depth camera, a lidar and an IMU fly up to a field of obstacles that differs in each world."""

import numpy as np

import abreast as ab

ground = ab.generate_terrain(["rough", "steps_up"], tile=8.0, spacing=0.1)
obstacles = ab.Obstacles(30, low=(2, -4, 0.5), high=(8, 4, 3))
model = ab.load("hexarotor", floor=False).with_terrain(ground.heights, ground.size).with_robot(obstacles.model())
sensors = {
    "front": ab.RayCamera("base", width=64, height=48, colour=True),
    "lidar": ab.Lidar("base", elevations=np.radians([-10, 0, 10]), rate=10, noise=0.01),
    "imu": ab.Imu("base", gyro_bias=0.01, accelerometer_noise=0.05),
}

sim = ab.Sim(model, worlds=16, control="position", sensors=sensors)
sim.reset("hover")
obstacles.scatter(sim, seed=0)
sim.qpos[:, :3] = [-2, 0, 1]
sim.ctrl[:, :3] = [0, 0, 1.5]  # With control="position", the controls are the point to fly to.
sim.step(1500)

depth_images = sim.read("front").depth
print("The depth images have the shape", depth_images.shape)
print("The nearest lidar return in each world, in metres:", sim.read("lidar").distance.min(axis=(1, 2)).round(2))
