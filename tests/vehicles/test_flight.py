import dataclasses
import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import abreast as ab

AIRFRAMES = ["crazyflie", "racing_quadrotor", "hexarotor", "omni_octorotor"]


def curve(coefficients, speed):
    return coefficients[0] * speed + coefficients[1] * speed * abs(speed)


def documented_rates(drone, command, wind):
    """The equations of docs/vehicles.md, in open air."""
    inertia = np.diag(drone.inertia) if np.ndim(drone.inertia) == 1 else np.array(drone.inertia)

    def rates(_, state):
        wxyz, velocity, spin, speeds = state[3:7], state[7:10], state[10:13], state[13:]
        turn = Rotation.from_quat(wxyz, scalar_first=True).as_matrix()
        airspeed, changes = turn.T @ (velocity - wind), (command - speeds) / [own.lag for own in drone.rotors]
        force, torque, momentum = -np.multiply(drone.drag, airspeed) * np.linalg.norm(airspeed), 0, inertia @ spin
        for rotor, speed, change in zip(drone.rotors, speeds, changes, strict=True):
            axis = np.array(rotor.axis)
            force = force + curve(rotor.thrust, speed) * axis - abs(speed) * np.multiply(rotor.drag, airspeed)
            torque += np.cross(rotor.position, curve(rotor.thrust, speed) * axis)
            torque -= rotor.spin * (curve(rotor.torque, speed) + rotor.inertia * change) * axis
            momentum = momentum + rotor.spin * rotor.inertia * speed * axis
        turning = 0.5 * np.r_[-wxyz[1:] @ spin, wxyz[0] * spin + np.cross(wxyz[1:], spin)]
        angular = np.linalg.solve(inertia, torque - np.cross(spin, momentum))
        return np.r_[velocity, turning, turn @ force / drone.mass - [0, 0, 9.81], angular, changes]

    return rates


def odd_drone(tilt=0.4):
    rotor = ab.Rotor(
        radius=0.1, thrust=(2e-4, 6e-6), torque=(1e-6, 1e-7), max_speed=900, inertia=3e-5, drag=(5e-5, 7e-5, 2e-5)
    )
    inertia = [[0.02, 0.002, -0.001], [0.002, 0.025, 0.003], [-0.001, 0.003, 0.04]]
    return ab.Multirotor(1.2, inertia, rotor.ring(6, 0.25, tilt), drag=(0.02, 0.03, 0.05))


@pytest.mark.parametrize("name", ["crazyflie", "omni_octorotor", "odd"])
def test_flight_converges_to_the_documented_equations(name):
    drone, rng = odd_drone() if name == "odd" else ab.vehicle(name), np.random.default_rng(0)
    hover = drone.hover_speeds()
    qpos = np.c_[rng.normal(size=(3, 3)), Rotation.random(3, rng).as_quat(scalar_first=True)]
    qvel, wind = rng.normal(size=(3, 6)) * 2, rng.normal(size=(3, 3)) * 3
    act, ctrl = hover * rng.uniform(0.9, 1.1, (2, 3, len(hover)))
    starts = zip(np.c_[qpos, qvel, act], ctrl, wind, strict=True)
    exact = [
        solve_ivp(documented_rates(drone, *own), (0, 0.2), start, rtol=1e-10, atol=1e-10).y[:, -1]
        for start, *own in starts
    ]
    sim = ab.Sim(ab.load(drone, floor=False, timestep=1e-5), 3, dtype="float64", vary=["wind"])
    sim.qpos, sim.qvel, sim.act, sim.ctrl, sim.params["wind"] = qpos, qvel, act, ctrl, wind
    sim.step(20_000)
    np.testing.assert_allclose(np.c_[sim.qpos, sim.qvel, sim.act], exact, rtol=3e-4, atol=3e-4)


def test_the_crazyflie_hovers_at_the_published_speed_and_its_motors_lag():
    sim = ab.Sim(ab.load("crazyflie", floor=False), 3, vary=["rotor_lag"])
    sim.reset("hover")
    assert sim.act * 30 / math.pi == pytest.approx(14_476, abs=1)
    sim.step(500)
    assert abs(sim.qvel).max() < 1e-4
    start, lags = sim.act.copy(), np.array([[0.14], [0.05], [0.3]])
    sim.ctrl, sim.params["rotor_lag"] = 1e4, lags
    sim.step(70)
    top = start * 1.5  # a thrust to weight of 2.25
    np.testing.assert_allclose(sim.act, top + (start - top) * np.exp(-0.14 / lags), rtol=1e-5)


def test_drag_slows_a_hovering_drone_exponentially():
    sim = ab.Sim(ab.load("crazyflie", floor=False))
    sim.reset("hover")
    sim.qvel[0, :2] = [2, -1]
    sim.step(1000)
    np.testing.assert_allclose(
        sim.qvel[0, :2], np.array([2, -1]) * np.exp(-2 * 9.18e-7 * sim.act.sum() / 0.027), rtol=1e-3
    )


def test_ground_effect_follows_its_formula():
    heights = np.array([0.02, 0.038, 0.06, 0.2, 1.0])
    sim = ab.Sim(ab.load("crazyflie"), len(heights), dtype="float64")
    sim.reset("hover")
    sim.qpos[:, 2] = heights
    sim.step()
    np.testing.assert_allclose(
        sim.qvel[:, 2] / 0.002, 9.81 * 11.37 * (0.0231 / 4 / heights.clip(0.038)) ** 2, rtol=1e-5
    )


def test_downwash_is_the_published_fit_far_below_and_bounded_nearby():
    drone = ab.load("crazyflie", floor=False)
    offsets = np.array([[0, 0, -1.5], [0.1, 0.05, -2.0], [0, 0, -0.69], [0, 0, -0.1], [0.3, 0, 0], [0, 0, 0.5]])
    sim = ab.Sim(drone.with_robot(drone, ab.Pose([1, 0, 0]), "b/"), len(offsets), dtype="float64")
    sim.reset("hover")
    sim.qpos[:, 7:10] = sim.qpos[:, :3] + offsets
    sim.step()
    forces, depth = 0.027 * sim.qvel[:, 8] / 0.002, -offsets[:2, 2]
    fit = -2267 * (0.0231 / 4 / depth) ** 2 * np.exp(-0.5 * (offsets[:2, :2] ** 2).sum(1) / (0.16 * depth - 0.11) ** 2)
    np.testing.assert_allclose(forces[:2], fit, rtol=1e-4)
    assert (forces[2:4] < 0).all() and (forces >= -0.027 * 9.82).all() and abs(forces[4:]).max() < 1e-7


def test_gusts_have_their_deviation_and_differ_by_world():
    drone = ab.vehicle("crazyflie")
    sim = ab.Sim(ab.load(drone, floor=False), 2001, dtype="float64", vary=["gust"])
    sim.params["gust"][:, :4] = [2.0, 0.5, 0.0, 1.0]
    winds = []
    for time in (0.0, 0.4, 0.41, 5.0):
        sim.reset("hover")
        sim.time = time
        sim.step()
        winds.append(sim.qvel[:, :2] / 0.002 * 0.027 / (9.18e-7 * sim.act[0].sum()))
        np.testing.assert_allclose(winds[-1].std(0), [2.0, 0.5], rtol=0.06)
    together = np.corrcoef([own[:, 0] for own in winds])
    assert together[1, 2] > 0.99 and abs(together[1, 3]) < 0.1


def figure_of_eight(time, rate=2 * math.pi / 6):
    """The position, and its first three derivatives."""
    turns = np.array([1, 2, 1]) * rate
    return [
        np.array([1.0, 0.5, 0.2]) * turns**k * np.sin(turns * time + k * math.pi / 2) + [0, 0, 3.0 * (k == 0)]
        for k in range(4)
    ]


@pytest.mark.parametrize("name", [*AIRFRAMES, 0.4, 0.05])
def test_every_airframe_holds_a_position_and_tracks_a_figure_of_eight(name):
    sim = ab.Sim(ab.load(name if name in AIRFRAMES else odd_drone(tilt=name), floor=False), 11, control="position")
    rng, tilt = np.random.default_rng(1), [1.2, -0.7] if name == "omni_octorotor" else [0, 0]
    sim.reset("hover")
    sim.qpos[:, :3] = rng.normal([0, 0, 3], 0.7, (11, 3))
    sim.qpos[:, 3:] = Rotation.from_rotvec(rng.normal(0, 0.5, (11, 3))).as_quat(scalar_first=True)
    sim.ctrl[:, :4], sim.ctrl[:, 13:] = [0, 0, 3, 0.8], tilt[: len(sim.ctrl_names) - 13]
    sim.step(4000)
    wanted = Rotation.from_euler("xyz", [*tilt, 0.8])

    def turned_from_wanted():
        return (Rotation.from_quat(sim.qpos[:, 3:], scalar_first=True) * wanted.inv()).magnitude().max()

    assert abs(sim.qpos[:, :3] - [0, 0, 3]).max() < 0.005 and turned_from_wanted() < 0.01
    errors = []
    for step in range(900):
        position, *derivatives = figure_of_eight(0.01 * step)
        sim.ctrl[:, :3], sim.ctrl[:, 4:13] = position, np.ravel(derivatives)
        errors.append(np.linalg.norm(sim.qpos[:, :3] - position, axis=1).max())
        sim.step(5)
    assert max(errors[300:]) < 0.06
    assert name != "omni_octorotor" or turned_from_wanted() < 0.03


@pytest.mark.parametrize("level", ["rates", "attitude", "velocity"])
def test_each_level_reaches_its_command(level):
    drone = dataclasses.replace(ab.vehicle("racing_quadrotor"), drag=(0, 0, 0))
    sim, command = ab.Sim(ab.load(drone, floor=False), control=level), [0.3, -0.2, 0.5]
    sim.reset("hover")
    sim.ctrl[0, slice(3) if level == "velocity" else slice(1, 4)] = command
    sim.step(1500)
    angles = Rotation.from_quat(sim.qpos[0, 3:], scalar_first=True).as_euler("xyz")
    np.testing.assert_allclose(
        {"rates": sim.qvel[0, 3:], "attitude": angles, "velocity": sim.qvel[0, :3]}[level], command, atol=2e-3
    )


def test_under_saturation_tilt_is_kept_and_thrust_gives_way():
    sim = ab.Sim(ab.load("hexarotor", floor=False), 2, control="attitude")
    sim.reset("hover")
    sim.ctrl = [[1e3, 0.4, -0.3, 0], [0, 0.4, -0.3, 0]]
    sim.step(1000)
    up = Rotation.from_quat(sim.qpos[:, 3:], scalar_first=True).apply([0, 0, 1])
    np.testing.assert_allclose(up, Rotation.from_euler("xy", [[0.4, -0.3]] * 2).apply([0, 0, 1]), atol=0.01)
    assert sim.act[0].min() > 0.95 * 840 and sim.act.max() <= 840 and sim.act.min() >= 0


def test_a_drone_lands_on_the_floor():
    sim = ab.Sim(ab.load("hexarotor"), 3)
    sim.reset("hover")
    sim.ctrl = 0
    sim.step(1500)
    np.testing.assert_allclose(sim.contact_force("base"), [[0, 0, 1.5 * 9.81]] * 3, atol=0.01)


ROTOR = ab.Rotor(radius=0.1, thrust=8e-6, torque=1.4e-7, max_speed=850)


@pytest.mark.parametrize(
    "rotors",
    [
        [*ROTOR.ring(4, 0.25), dataclasses.replace(ROTOR, position=(-0.3, 0, 0.02), axis=(1, 0, 0))],
        [dataclasses.replace(own, axis=(0.2, 0.1, 1)) for own in ROTOR.ring(4, 0.25)],
    ],
    ids=["pusher", "canted"],
)
def test_rotors_that_also_push_sideways_leave_no_offset(rotors):
    sim = ab.Sim(ab.load(ab.Multirotor(1, (0.03, 0.03, 0.05), rotors)), control="position")
    sim.reset("hover")
    sim.ctrl[:, :4] = [1, 0, 1.5, 0.5]
    sim.step(4000)
    np.testing.assert_allclose(sim.qpos[0, :3], [1, 0, 1.5], atol=2e-3)


@pytest.mark.parametrize(("mass", "count", "lift"), [(5, 4, 23.1), (0.9, 3, 8.83)])
def test_what_cannot_hover_is_reported(mass, count, lift):
    with pytest.warns(ab.AbreastWarning, match=f"cannot hover: at best it lifts {lift} N"):
        ab.load(ab.Multirotor(mass, (0.03, 0.03, 0.05), ROTOR.ring(count, 0.25)))


def test_a_saved_drone_flies_the_same_and_serves_a_task(tmp_path):
    odd_drone().save(file := tmp_path / "drone.xml")
    sims = [ab.Sim(ab.load(own, floor=False)) for own in (odd_drone(), file)]
    for sim in sims:
        sim.reset("hover")
        sim.ctrl[0, 0], sim.qvel = 700, 1.0
        sim.step(100)
    np.testing.assert_allclose(*(sim.qvel for sim in sims), atol=1e-3)
    assert ab.tasks.build("drone-hover", {"robot": str(file)}).actions == 6


def test_a_table_of_thrusts_is_fitted():
    speeds = np.linspace(100, 900, 9)
    rotor = ab.Rotor(radius=0.1, thrust=np.c_[speeds, 1e-3 * speeds + 7e-6 * speeds**2], torque=1e-7, max_speed=900)
    assert rotor.thrust == pytest.approx((1e-3, 7e-6))


@pytest.mark.filterwarnings("ignore:.*cannot hover")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ab.Rotor(radius=-1, thrust=1, torque=1, max_speed=1), "radius"),
        (lambda: ab.Multirotor(1, (1, 1, 5), odd_drone().rotors), "No body has the inertia"),
        (lambda: ab.Multirotor(1, (1, 1, 1), []), "needs a rotor"),
        (lambda: ab.Sim(ab.load("crazyflie"), control="attitud"), "attitude"),
        (lambda: ab.Sim(ab.load("hopper"), control="position"), "needs an ab.Multirotor"),
        (lambda: ab.Sim(ab.load(ab.Multirotor(1, (1, 1, 1), odd_drone().rotors[:3])), control="rates"), "cannot"),
        (lambda: ab.make("drone-hover", 1, engine="mujoco"), "MuJoCo has no model"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ab.AbreastError, match=message):
        make()
