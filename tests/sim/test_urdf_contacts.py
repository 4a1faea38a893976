"""URDF physics against oracles that read the file themselves: MuJoCo's own importer, Pinocchio, and closed forms."""

import mujoco
import numpy as np
import pytest
from oracle import converged, mujoco_steps, velocity_errors
from urdfs import INERTIAL

import abreast as ab


def link(name, size=None, xyz="0 0 0"):
    shape = f'<collision><origin xyz="{xyz}"/><geometry><box size="{size}"/></geometry></collision>' if size else ""
    return f'<link name="{name}">INERTIAL{shape}</link>'


def joint(kind, parent, child, xyz="0 0 0", axis="0 0 1"):
    return (
        f'<joint name="to_{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}"/><axis xyz="{axis}"/>LIMIT</joint>'
    )


OFF_THE_AXIS = INERTIAL.replace("<mass", '<origin xyz="0 -.17 0"/><mass')
TABLE, BOX = link("table", "1 1 .1"), link("box", ".1 .1 .1")
ROOM = '<link name="world"/>' + TABLE + joint("fixed", "world", "table")


def touching(path, **options):
    """The links that touch in the zero pose, or at `qpos`."""
    qpos = options.pop("qpos", None)
    data = mujoco.MjData(model := ab.load(path, **options).to_mujoco())
    data.qpos = data.qpos if qpos is None else qpos
    mujoco.mj_forward(model, data)
    return {frozenset(model.body(body).name for body in model.geom_bodyid[own.geom]) for own in data.contact}


def test_first_moving_links_meet_what_is_fixed_as_in_mujocos_own_import(urdfs, rng):
    path = urdfs.write(
        ROOM
        + BOX
        + joint("floating", "world", "box", "-.3 0 .098")
        + link("press", ".1 .1 .1")
        + joint("prismatic", "table", "press", "0 .3 .3")
        + link("wall", ".1 .4 .4", ".419 0 .3")
        + joint("fixed", "table", "wall")
        + link("post")
        + joint("fixed", "table", "post", "0 0 .3")
        + link("arm", ".05 .4 .05", "0 -.17 0").replace("INERTIAL", OFF_THE_AXIS)
        + joint("revolute", "post", "arm")
    )
    model, oracle = ab.load(path), converged(mujoco.MjModel.from_xml_path(str(path)))
    oracle.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    assert model.joint_names == tuple(oracle.joint(k).name for k in range(3))
    qpos = np.array([-0.202, 1.5, -0.3, 0, 0.098, 1, 0, 0, 0]) + rng.uniform(-5e-4, 5e-4, (11, 9))
    states = {"qpos": qpos, "qvel": rng.normal(0, 0.02, (11, 8))}
    sim, expected = ab.Sim(model, 11, dtype="float64"), mujoco_steps(oracle, states)
    sim.qpos, sim.qvel = states["qpos"], states["qvel"]
    sim.step()
    assert velocity_errors(sim, expected, states).max() < 1e-4
    for name in ("box", "press", "arm"):
        assert sim.contact_force(name).any(axis=1).mean() > 0.5, name


def test_a_tree_moves_as_in_pinocchio(urdfs, rng):
    pinocchio = pytest.importorskip("pinocchio")
    path = urdfs.write(
        link("base")
        + link("a")
        + joint("revolute", "base", "a", ".1 .2 .3", "0 .6 .8")
        + link("tool")
        + joint("fixed", "a", "tool", ".3 0 .1").replace("<origin", '<origin rpy=".3 -.5 1"')
        + link("b")
        + joint("prismatic", "tool", "b", "0 .2 0", "-1 0 0")
    )
    oracle, sim = pinocchio.buildModelFromUrdf(str(path)), ab.Sim(ab.load(path), 7, dtype="float64")
    sim.qpos, sim.qvel = qpos, qvel = rng.uniform(-0.9, 0.9, (2, 7, 2))
    sim.step()
    qacc = [
        pinocchio.aba(oracle, oracle.createData(), *own, np.zeros(2)).copy() for own in zip(qpos, qvel, strict=True)
    ]
    np.testing.assert_allclose((sim.qvel - qvel) / sim.model.timestep, qacc, atol=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        TABLE + BOX + joint("floating", "table", "box", "0 0 .2"),
        link("base") + TABLE + joint("revolute", "base", "table") + BOX + joint("floating", "table", "box", "0 0 .2"),
    ],
    ids=["fixed", "turning"],
)
def test_a_box_that_floats_on_its_parent_comes_to_rest_on_it(text, urdfs):
    data = mujoco.MjData(model := ab.load(urdfs.write(text)).to_mujoco())
    mujoco.mj_step(model, data, 500)
    assert data.body("box").xpos[2] == pytest.approx(0.1, abs=1e-3)


def test_a_puck_on_a_planar_joint_meets_the_rim_of_its_parent(urdfs):
    rim = '<collision><origin xyz=".5 0 .1"/><geometry><box size=".1 1 .2"/></geometry></collision></link>'
    path = urdfs.write(TABLE.replace("</link>", rim) + BOX + joint("planar", "table", "box", "0 0 .101"))
    assert touching(path, qpos=[0.41, 0, 0]) == {frozenset(("table", "box"))}


def test_a_shell_that_a_hinge_only_grazes_is_part_of_the_base(urdfs):
    path = urdfs.write(
        link("base")
        + link("shell", ".2 .2 .2")
        + joint("fixed", "base", "shell")
        + link("hip", ".02 .02 .1")
        + joint("revolute", "base", "hip", ".112 0 0")
    )
    assert not touching(path, qpos=[np.pi / 4])


def test_what_is_built_into_the_base_does_not_jam_its_joint(urdfs):
    """A wheel lies within the base and a fender. An arm clears the base at rest, and grazes it as it turns."""
    path = urdfs.write(
        TABLE
        + link("fender", ".3 .3 .3")
        + joint("fixed", "table", "fender", ".3 .3 0")
        + link("wheel", ".2 .05 .2")
        + joint("continuous", "table", "wheel", ".3 .3 0", "0 1 0")
        + link("arm", ".1 .1 .1")
        + joint("revolute", "table", "arm", "-.3 0 .102", "0 1 0")
    )
    assert not touching(path) and not touching(path, qpos=[1.0, 0.5])
