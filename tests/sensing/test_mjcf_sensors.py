"""The sensors of an MJCF file that need cameras, shapes, energy or a history, against MuJoCo."""

import itertools

import mujoco
import numpy as np
import pytest
from hollow_shapes import open_bin
from oracle import compiled, mujoco_steps, random_states, sim_at, stacked
from sampling import only

import abreast as ab

ASSETS = """<compiler angle="radian"/><asset>
  <mesh name="gem" vertex="0.1 0 0  0 0.15 0  -0.12 0 0.02  0 -0.1 0  0.02 0 0.12  0 0.03 -0.09"/>
  <mesh name="pad" builtin="wedge" params="5 4 60 45 0" scale="0.1 0.08 0.09"/></asset>"""
SHAPES = {
    "sphere": 'type="sphere" size="0.1"',
    "capsule": 'type="capsule" size="0.06 0.1"',
    "ellipsoid": 'type="ellipsoid" size="0.12 0.08 0.06"',
    "cylinder": 'type="cylinder" size="0.08 0.1"',
    "box": 'type="box" size="0.12 0.08 0.06"',
    "mesh": 'type="mesh" mesh="gem"',
}


def scene(bodies, sensors, extra="", **options):
    return compiled(
        f"<mujoco>{ASSETS}<worldbody>{bodies}</worldbody>{extra}<sensor>{sensors}</sensor></mujoco>", **options
    )


def readings(model, states, device, dtype="float64"):
    """For each sensor, its name, our values and MuJoCo's, after a step from each state."""
    sim = sim_at(model, states, dtype=dtype, device=device)
    sim.step()
    got, expected = np.asarray(sim.sensordata), stacked(mujoco_steps(model, states), "sensordata")
    for k, (start, width) in enumerate(zip(model.sensor_adr, model.sensor_dim, strict=True)):
        yield model.sensor(k).name or f"sensor {k}", got[:, start : start + width], expected[:, start : start + width]


def assert_same_readings(model, states, device, tolerance=1e-7):
    """Every sensor must agree, and must differ between the states so that it has shown something."""
    wrong = {
        name: (float(abs(got - expected).max()), bool(np.ptp(expected, axis=0).any()))
        for name, got, expected in readings(model, states, device)
        if not (np.allclose(got, expected, tolerance, tolerance) and np.ptp(expected, axis=0).any())
    }
    assert not wrong


@pytest.mark.usefixtures("either_form")
def test_cameras_rangefinders_and_energies(rng, device):
    lenses = {
        "track": 'fovy="70"',
        "trackcom": 'sensorsize="0.04 0.03" focal="0.03 0.02"',
        "targetbody": 'target="lamp" projection="orthographic" fovy="0.8"',
        "targetbodycom": 'target="arm" sensorsize="0.04 0.03" focal="0.03 0.02" principal="0.004 -0.002"',
        "fixed": 'fovy="100"',
    }
    cameras = "".join(
        f'<camera name="{mode}" mode="{mode}" pos="0.2 -0.3 0.5" euler="0.4 0.1 0" resolution="4 3" {lens}/>'
        for mode, lens in lenses.items()
    )
    bodies = f"""<geom type="plane" size="0 0 1" pos="0 0 -0.5"/>
      <body name="arm" pos="0 0 0.2"><joint type="free" stiffness="3 1 2"/><geom size="0.1"/>{cameras}
        <site name="eye" euler="2.5 0 0"/>
        <body pos="0.2 0 0"><joint name="j" stiffness="2 -1 4" springref="0.2" armature="0.1"/>
          <geom pos="0.1 0 0" {SHAPES["mesh"]}/><site name="mark" pos="0.1 0.1 0"/></body></body>
      <body name="lamp" pos="0 0.3 0"><joint type="ball" stiffness="1"/><geom pos="0 0 0.1" {SHAPES["box"]}/></body>"""
    sensors = '<e_potential/><e_kinetic/><rangefinder site="eye"/><rangefinder site="eye" data="dir point depth"/>'
    for mode in lenses:
        on = f'objtype="camera" objname="{mode}"'
        sensors += f"""<rangefinder name="range {mode}" camera="{mode}" data="dist dir origin point normal depth"/>
          <camprojection name="pixel {mode}" site="mark" camera="{mode}"/><framequat name="quat {mode}" {on}/>
          <framexaxis name="axis {mode}" {on} reftype="body" refname="lamp"/><framelinacc name="acc {mode}" {on}/>
          <framelinvel name="vel {mode}" objtype="site" objname="mark" reftype="camera" refname="{mode}"/>"""
    sensors += '<rangefinder camera="fixed" cutoff="1.2"/>'
    tendon = '<tendon><fixed stiffness="5 0 3" springlength="-0.1 0.1" armature="0.2"><joint joint="j" coef="2"/></fixed></tendon>'
    model = scene(bodies, sensors, tendon, disableflags=int(mujoco.mjtDisableBit.mjDSBL_CONTACT))
    assert_same_readings(model, random_states(model, rng), device, 1e-6)


def two_clusters(sensors):
    """Two free bodies that each have a geom and a site of every shape, over a plane."""
    bodies = '<geom name="plane" type="plane" size="0 0 1" pos="0 0 -0.2" euler="0.1 0 0"/>'
    for side, x in (("a", 0), ("b", 0.25)):
        parts = "".join(
            f'<{tag} name="{side} {kind}" {shape} pos="0 {0.02 * k} 0" euler="{k} 0.3 0"/>'
            for k, (kind, shape) in enumerate(SHAPES.items())
            for tag in ("geom", "site")
        )
        bodies += f'<body name="{side}" pos="{x} 0 0"><freejoint/>{parts}</body>'
    options = {"ccd_tolerance": 1e-10, "ccd_iterations": 500}
    return scene(bodies, sensors, disableflags=int(mujoco.mjtDisableBit.mjDSBL_CONTACT), **options)


@pytest.mark.parametrize("dtype", only(["float64"], ["float64", "float32"]))
@pytest.mark.usefixtures("either_form")
def test_distances_between_all_shapes(dtype, rng, device):
    pairs = [f'geom1="a {a}" geom2="b {b}"' for a, b in itertools.product(SHAPES, SHAPES)]
    pairs += [f'geom1="a {kind}" geom2="plane"' for kind in SHAPES] + ['geom1="plane" body2="b"']
    pairs += [f'site1="a {kind}" geom2="b box"' for kind in SHAPES] + ['body1="a" body2="b"', 'body1="b" site2="a box"']
    sensors = "".join(
        f"<{tag} name='{tag} {pair}' {pair} cutoff='0.2'/>"
        for pair in pairs
        for tag in ("distance", "normal", "fromto")
    )
    model = two_clusters(sensors + '<distance name="overlap" body1="a" body2="b"/>')
    states = random_states(model, rng)
    wrong = {}
    for name, got, expected in readings(model, states, device, dtype):
        tolerance = {"distance": 2e-5, "overlap": 2e-5, "normal": 2e-2, "fromto": 2e-3}[name.split()[0]]
        if name.startswith("distance"):
            # Two ellipsoids with almost the same centre have several ways out, whose depths are almost equal.
            is_ambiguous = (name.count("ellipsoid") == 2) & (expected[:, 0] < -0.12)
            np.testing.assert_allclose(got[is_ambiguous], expected[is_ambiguous], rtol=2e-3)
        if (errors := abs(got - expected).max(axis=1)[~is_ambiguous]).max() > tolerance:
            wrong[name] = errors.max(), (errors > tolerance).sum()
    assert not wrong


@pytest.mark.usefixtures("either_form")
def test_points_and_shapes_inside_sites(rng, device):
    sensors = "".join(
        f'<insidesite name="in {kind}" site="a {kind}" objtype="{objtype}" objname="b"/>'
        for kind, objtype in zip(SHAPES, itertools.cycle(["body", "xbody"]))
    )
    objects = [("geom", "b mesh"), ("site", "b cylinder"), ("geom", "b box"), ("geom", "b ellipsoid"), ("body", "b")]
    for kind, (objtype, name) in zip(SHAPES, [*objects, ("geom", "b capsule")], strict=True):
        sensors += (
            f'<insidesite name="around {kind}" site="a {kind}" objtype="{objtype}" objname="{name}" enclosed="true"/>'
        )
    model = two_clusters(sensors)
    states = random_states(model, rng, 75)
    states["qpos"][:, 7:10] = states["qpos"][:, :3] + rng.uniform(-0.1, 0.1, (75, 3))
    for name, got, expected in readings(model, states, device):
        # MuJoCo's search for the furthest point sometimes stops at a local maximum.
        excess = (got - expected).ravel()
        assert np.ptp(expected) > 0 and excess.min() > -1e-6 and excess.max() < 0.02, name
        assert np.mean(excess < 1e-5) >= (0.8 if name.startswith("around") else 1.0), name


@pytest.mark.usefixtures("either_form")
def test_tactile_sensors_and_mesh_sites(rng, device):
    kinds = ("sphere", "capsule", "ellipsoid", "cylinder", "box")
    bodies = '<geom type="plane" size="0 0 1" pos="0 0 -0.1"/>' + "".join(
        f'<body pos="{0.1 * np.cos(k)} {0.1 * np.sin(k)} 0.05"><joint axis="1 {k} 0" pos="0 0 0.1"/>'
        f'<geom {SHAPES[kind]} contype="0" conaffinity="2"/></body>'
        for k, kind in enumerate(kinds)
    )
    bodies += """<body><freejoint/><geom size="0.1" contype="3"/><site name="zone" type="mesh" mesh="gem" pos="0.03 0 -0.03"/>
      <geom name="skin" type="mesh" mesh="pad" euler="0.2 0.3 0" contype="0" conaffinity="0"/></body>"""
    sensors = """<tactile name="pad" geom="skin" mesh="pad"/><tactile name="gem" geom="skin" mesh="gem" cutoff="0.05"/>
      <contact name="count" site="zone"/>"""
    model = scene(bodies, sensors)
    assert_same_readings(model, random_states(model, rng, 75), device, 1e-6)
    model = scene(bodies.replace('conaffinity="2"', 'conaffinity="0"'), '<touch site="zone"/>')
    assert_same_readings(model, random_states(model, rng, 75), device)


TIMINGS = [
    'delay="0.006" nsample="3"',
    'delay="0.005" nsample="6" interp="linear"',
    'delay="0.0071" nsample="5" interp="cubic"',
    'delay="0.02" nsample="2"',
    'interval="0.005" nsample="1"',
    'interval="0.007 -0.003" delay="0.011" nsample="4" interp="cubic"',
    'interval="0.01" delay="0.004" nsample="2" interp="linear"',
    'nsample="3"',
]


@pytest.mark.parametrize("integrator", only(["EULER"], ["EULER", "RK4"]))
@pytest.mark.usefixtures("either_form")
def test_delays_and_intervals(integrator, device):
    dtype = "float32" if integrator == "EULER" else "float64"
    bodies = '<geom type="plane" size="0 0 1" pos="0 0 -1"/><body><joint axis="0 1 0" stiffness="90" springref="0.5"/><geom size="0.1" pos="0.1 0 0"/><site name="s" euler="3 0 0"/></body>'
    sensors = "".join(f'<accelerometer site="s" {timing}/>' for timing in TIMINGS)
    sensors += f'<rangefinder site="s" data="dist point" {TIMINGS[1]}/>'
    model = scene(bodies, sensors, integrator=getattr(mujoco.mjtIntegrator, f"mjINT_{integrator}"))
    sim = ab.Sim(ab.load(model), 3, dtype=dtype, device=device)
    data = [mujoco.MjData(model) for _ in range(3)]
    for steps in [1] * 30 + [7, 50, 2, 1, 1]:  # The steps within a launch must be recorded too.
        if steps == 2:
            sim.reset(mask=np.arange(3) == 1)
            mujoco.mj_resetData(model, data[1])
            saved = sim.snapshot()
            sim.step(5)
            sim.restore(saved)
        sim.step(steps)
        for world in data:
            mujoco.mj_step(model, world, steps)
        np.testing.assert_allclose(
            sim.sensordata, stacked(data, "sensordata"), atol=2e-3 if dtype == "float32" else 1e-9
        )


def test_only_a_delay_or_an_interval_adds_state():
    model = scene('<body><joint/><geom size="1"/></body>', '<clock nsample="3"/>')
    assert not {"sensor_history", "sensor_times"} & set(ab.Sim(ab.load(model)).arrays)


def test_a_user_sensor_reads_zero_unless_mujoco_has_a_callback_for_it():
    model = scene('<body><joint name="j"/><geom size="1"/></body>', '<user name="own" dim="2"/><jointpos joint="j"/>')
    (_, *own), (_, *angle) = readings(model, {"qpos": np.array([[0.3]])}, "cpu")
    np.testing.assert_array_equal(*own)
    np.testing.assert_array_equal(*angle)
    mujoco.set_mjcb_sensor(lambda *_: None)
    try:
        with pytest.raises(ab.AbreastError, match=r"callback computes: sensor 'own'"):
            ab.Sim(ab.load(model))
    finally:
        mujoco.set_mjcb_sensor(None)


def test_a_mesh_with_a_signed_distance_field_collides_and_is_measured_as_itself():
    vertices, faces = (" ".join(map(str, array.ravel())) for array in open_bin(wall=0.03))
    xml = f"""<mujoco><asset><mesh name="bin" vertex="{vertices}" face="{faces}"/></asset><worldbody>
      <geom name="bin" type="sdf" mesh="bin"/><body pos="0.02 0 0.1"><freejoint/><geom name="ball" size="0.02"/></body>
      </worldbody><sensor><distance geom1="bin" geom2="ball" cutoff="1"/></sensor></mujoco>"""
    sim = ab.Sim(ab.load(mujoco.MjSpec.from_string(xml)))
    sim.step()
    assert sim.sensordata[0, 0] == pytest.approx(0.05, abs=1e-3)
    sim.step(500)
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(xml))
    mujoco.mj_step(model, data, 501)
    np.testing.assert_allclose([sim.qpos[0, 2], data.qpos[2]], 0.05, atol=2e-3)
