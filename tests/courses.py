"""Oracles for kinodynamic plans: SciPy's integration, and distances in closed form."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import abreast as ab
from abreast.plan import kinodynamic

DRONE = ab.vehicle("racing_quadrotor")
ROTOR_DRAG = DRONE.hover_speeds().sum() * np.array(DRONE.rotors[0].drag)


def _aeroplane(state, control):
    heading, climb, speed = state[3:]
    return [
        *speed * np.array([np.cos(climb) * np.cos(heading), np.cos(climb) * np.sin(heading), np.sin(climb)]),
        *control,
    ]


def _quadrotor(state, control):
    (roll, pitch, _), velocity, spin, inertia = state[3:6], state[6:9], state[9:], np.diag(DRONE.inertia)
    turn = Rotation.from_euler("xyz", state[3:6]).as_matrix()
    air, inertia = velocity @ turn, inertia if inertia.ndim == 2 else np.diag(inertia)
    force = [0, 0, control[0]] - (ROTOR_DRAG + np.linalg.norm(air) * np.array(DRONE.drag)) * air
    body_rates = [
        [1, 0, -np.sin(pitch)],
        [0, np.cos(roll), np.sin(roll) * np.cos(pitch)],
        [0, -np.sin(roll), np.cos(roll) * np.cos(pitch)],
    ]
    spin_up = np.linalg.solve(inertia, control[1:] - np.cross(spin, inertia @ spin))
    return [*velocity, *np.linalg.solve(body_rates, spin), *(turn @ force / DRONE.mass - [0, 0, 9.81]), *spin_up]


# What makes each, the rest of its first state, and its equations written a second time.
SYSTEMS = {
    "double integrator": (kinodynamic.double_integrator, [0] * 3, lambda state, control: [*state[3:], *control]),
    "Dubins aeroplane": (kinodynamic.dubins_aeroplane, [0.5, 0, 0.6], _aeroplane),
    "quadrotor": (kinodynamic.quadrotor, [0] * 9, _quadrotor),
}


def replay(rates, start, plan):
    states = [np.array(start, float)]
    for control, seconds in zip(plan.controls, plan.durations, strict=True):
        times = np.linspace(0, seconds, round(seconds / 0.005) + 1)
        found = solve_ivp(
            lambda _, x: rates(x, control), (0, seconds), states[-1], "DOP853", times, rtol=1e-10, atol=1e-12
        )
        states += list(found.y.T[1:])
    return np.array(states)


def clearance(points, scene):
    """Of boxes and cylinders."""
    distances = []
    for shape in scene.values():
        x, y, z = (shape.pose.inverse() @ ab.Pose(points)).position.T
        if shape.kind == "box":
            outside = abs(np.c_[x, y, z]) - np.divide(shape.size, 2)
        else:
            outside = np.c_[np.hypot(x, y) - shape.radius, abs(z) - shape.length / 2]
        distances.append(np.linalg.norm(outside.clip(0), axis=1) + outside.max(1).clip(max=0))
    return np.min(distances, axis=0)


def holds(name, system, start, plan, course):
    points = replay(SYSTEMS[name][2], start, plan)[:, :3]
    return clearance(points, course.scene).min() > system.radius and np.linalg.norm(points[-1] - course.goal) <= 0.5
