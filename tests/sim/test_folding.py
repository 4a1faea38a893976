"""Robots with few joints, aligned with the world. Much of their state folds to Python numbers while it is traced."""

import os

import mujoco
import numpy as np
import pytest
from oracle import compiled, mujoco_steps, sim_at, velocity_errors

import abreast as ab

AXES = ("1 0 0", "0 1 0", "0 0 1")
JOINTS = [f'<joint type="{kind}" axis="{axis}" {{}}/>' for kind in ("slide", "hinge") for axis in AXES]
SHAPES = [f'type="{kind}" size=".1 .1 .1"' for kind in ("sphere", "capsule", "ellipsoid", "cylinder", "box")]
SHAPES += ['type="mesh" mesh="few"', 'type="mesh" mesh="many"']
GROUNDS = ['type="plane" size="0 0 1"', *['type="hfield" hfield="hills"'] * 4, *SHAPES]
ASSETS = """<asset><hfield name="hills" nrow="3" ncol="3" size="1 1 .1 .1" elevation="0 .3 .1 .5 1 .4 .2 .6 0"/>
<mesh name="few" vertex="-.1 -.1 -.1 .1 -.1 -.1 -.1 .1 -.1 .1 .1 -.1 -.1 -.1 .1 .1 -.1 .1 -.1 .1 .1 .1 .1 .1"/>
<mesh name="many" builtin="sphere" params="2" scale=".1 .1 .1"/></asset>"""
EXTRAS = [
    '<equality><connect body1="a" anchor="0 0 0"/></equality>',
    '<equality><weld body1="a" body2="b"/></equality>',
    '<equality><connect site1="a" site2="b"/></equality>',
    '<tendon><spatial name="t" stiffness="1" damping="1" frictionloss="1" range="0 1"><site site="world"/><site site="a"/><site site="b"/></spatial></tendon>'
    '<actuator><muscle tendon="t" lengthrange=".1 1"/></actuator>',
    '<tendon><spatial stiffness="1"><site site="world"/><geom geom="pulley"/><site site="b"/></spatial></tendon>',
    '<tendon><spatial stiffness="1"><site site="world"/><geom geom="pulley" sidesite="a"/><site site="b"/></spatial></tendon>',
    '<actuator><position site="a" refsite="world" gear="1 0 0 0 0 1"/><motor site="b" gear="0 0 1 0 1 0"/></actuator>',
    '<sensor><rangefinder site="a"/><rangefinder site="world"/></sensor>',
    '<sensor><touch site="a"/><touch site="world"/><contact body1="a" data="found force pos normal" reduce="netforce"/><contact site="b"/></sensor>',
    '<sensor><accelerometer site="a"/><force site="b"/><torque site="a"/><subtreecom body="a"/><subtreeangmom body="b"/>'
    '<framequat objtype="site" objname="a" reftype="site" refname="b"/><magnetometer site="world"/></sensor>',
]


def aligned_robot(seed):
    """Its MJCF, and the options of its `Sim`."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def placed():
        return (
            f'pos="{pick("0 0 0", "0 0 0", "0 0 .2", ".2 0 0")}" euler="{pick("0 0 0", "0 0 0", "90 0 0", "0 90 0")}"'
        )

    def site(name):
        return f'<site name="{name}" type="{pick("sphere", "box", "cylinder", "capsule", "ellipsoid")}" size=".1 .1 .1" {placed()}/>'

    def body(name, least):
        chosen = np.sort(rng.choice(len(JOINTS), rng.integers(least, 4), replace=False))
        joints = "".join(JOINTS[k].format(pick("", 'range="-1 1" frictionloss=".1"')) for k in chosen)
        surface = f'condim="{pick(1, 3, 3, 4, 6)}" fluidshape="{pick("none", "ellipsoid")}" contype="{pick(1, 1, name == "a"):d}" conaffinity="0"'
        return f'<body name="{name}" {placed()}>{joints}<geom {pick(*SHAPES)} {surface}/>{site(name)}'

    options = pick("", "", 'density="1" viscosity="1"', 'noslip_iterations="2"', 'iterations="1"', 'gravity="0 0 0"')
    options += f' integrator="{pick("Euler", "implicitfast", "RK4")}" cone="{pick("pyramidal", "elliptic")}"'
    pulley = f'<geom name="pulley" type="{pick("sphere", "cylinder")}" size=".05 .05" contype="0" conaffinity="0" {placed()}/>'
    first, second = body("a", 1), body("b", 0).replace('conaffinity="0"', f'conaffinity="{pick(0, 1)}"')
    bodies = pick(f"{first}{second}</body></body>", f"{first}</body>{second}</body>")
    extras = "".join(rng.choice(EXTRAS, rng.integers(3), replace=False))
    world = f'<geom {pick(*GROUNDS)} condim="1"/>{pulley}{site("world")}{bodies}'
    xml = f"<mujoco><option {options}/>{ASSETS}<worldbody>{world}</worldbody>{extras}</mujoco>"
    return xml, {"contact": pick("soft", "soft", "closed_form"), "vary": pick((), (), ["geom_size"], ["body_mass"])}


def trace(seed):
    xml, options = aligned_robot(seed)
    try:
        model = mujoco.MjModel.from_xml_string(xml)
    except ValueError:  # Some of its joints move it alike.
        return
    sim = ab.Sim(ab.load(model), **options)
    sim._step_kernel.trace(1, sim._batch.state, 1)


def test_any_aligned_robot_can_be_traced():
    for seed in range(int(os.environ.get("ABREAST_FUZZ", 1200)) // 100):
        trace(seed)


@pytest.mark.parametrize("joints", [(0, 2, 4), (2,)], ids=["planar", "vertical"])
def test_a_robot_in_a_plane_or_on_a_line_meets_terrain_as_in_mujoco(joints, rng, device):
    body = "".join(JOINTS[k].format("") for k in joints) + '<geom size=".1" condim="1"/>'
    model = compiled(
        f'<mujoco>{ASSETS}<worldbody><geom type="hfield" hfield="hills" condim="1"/><body pos=".7 .2 .14">{body}</body></worldbody></mujoco>'
    )
    states = {"qpos": rng.uniform(-0.003, 0.003, (19, model.nq)), "qvel": rng.normal(0, 0.1, (19, model.nv))}
    expected, sim = mujoco_steps(model, states), sim_at(model, states, dtype="float64", device=device)
    sim.step()
    assert all(data.ncon for data in expected) and velocity_errors(sim, expected, states).max() < 1e-3
