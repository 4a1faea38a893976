"""Kinematics, clearance and dynamics under PyTorch's autograd."""

import mujoco
import numpy as np
import pytest

import abreast as ab
from abreast import kernel as K

torch = pytest.importorskip("torch")


def test_poses_and_jacobians_pass_gradcheck(arm, states):
    kinematics, q = ab.Kinematics(arm.model, dtype="float64"), torch.tensor(states(3), requires_grad=True)
    np.testing.assert_allclose(
        kinematics.pose(q, ["tip", "fore"]).wxyz.detach(), kinematics.pose(q.detach(), ["tip", "fore"]).wxyz
    )
    assert torch.autograd.gradcheck(lambda q: tuple(vars(kinematics.pose(q, ["tip", "fore"])).values()), q)
    assert torch.autograd.gradcheck(lambda q: kinematics.jacobian(q[0], "tip"), q)
    with pytest.raises(ab.AbreastError, match="first derivatives only"):
        torch.autograd.grad(kinematics.pose(q, "tip").position.sum(), q, create_graph=True)


def test_the_clearances_gradient_agrees_with_differences_of_coals(arm, coal, clutter, states):
    coal.set_scene(scene := clutter())
    q = torch.tensor(states(61), requires_grad=True)
    (distance := arm.clearance(q, scene)).sum().backward()
    apart = (distance > 1e-3).numpy()
    expected = [
        [coal.distance(state + step) - coal.distance(state - step) for step in 1e-4 * np.eye(5)]
        for state in q.detach().numpy()[apart]
    ]
    errors = abs(q.grad.numpy()[apart] - np.divide(expected, 2e-4)).max(1)
    assert apart.sum() > 20 and np.quantile(errors, 0.9) < 0.01  # The others may be at a kink.
    assert not q.grad[distance == 0].any()
    np.testing.assert_array_equal(arm.clearance(q.detach().numpy(), scene), distance.detach())


@pytest.mark.parametrize("name", ["ant", "swimmer", "crazyflie"])
def test_dynamics_match_mujoco_and_pass_gradcheck(name, rng):
    model = ab.load(name)
    dynamics, mj = ab.Dynamics(model, dtype="float64"), model.source.compiled
    qpos, qvel, ctrl = (rng.uniform(-0.9, 0.9, (5, size)) for size in (model.nq, model.nv, model.nu))
    act = rng.uniform(1000, 2000, (5, mj.na))
    qacc = dynamics.forward(qpos, qvel, ctrl, act)
    for k in range(5 * (name != "crazyflie")):  # MuJoCo has no rotors.
        data, mass = mujoco.MjData(mj), dynamics.mass_matrix(qpos[k])
        data.qpos, data.qvel, data.ctrl = qpos[k], qvel[k], ctrl[k]
        mujoco.mj_forward(mj, data)
        np.testing.assert_allclose(qacc[k], data.qacc_smooth, rtol=1e-8, atol=1e-8)
        np.testing.assert_allclose(mass @ qacc[k], data.qfrc_smooth, atol=1e-7)
        np.testing.assert_allclose(dynamics.inverse(qpos[k], qvel[k], qacc[k]), data.qfrc_actuator, atol=1e-7)
    inputs = [torch.tensor(array, requires_grad=True) for array in (qpos[:2], qvel[0], ctrl[:2])]
    assert torch.autograd.gradcheck(
        lambda *tensors: dynamics.forward(*tensors, act[:2]), inputs, rtol=1e-3, atol=1e-4, fast_mode=True
    )


def test_dynamics_can_be_traced_and_name_what_is_wrong():
    dynamics = ab.Dynamics(ab.load("inverted_pendulum"), dtype="float64")
    slopes = K.Rowwise(
        lambda x: K.jacobian(lambda u: dynamics.forward(x, [0.0, 0.0], u), [0.0])[1], {"x": 2}, dtype="float64"
    )
    np.testing.assert_allclose(
        slopes([0, 0.3]), dynamics.forward([0, 0.3], [0, 0], [1]) - dynamics.forward([0, 0.3], [0, 0])
    )
    assert dynamics.forward(np.zeros((0, 2)), [0, 0]).shape == (0, 2)
    with pytest.raises(ab.AbreastError, match="qvel needs rows of 2"):
        dynamics.forward([0, 0], [0, 0, 0])
    with pytest.raises(ab.AbreastError, match="numbers of rows"):
        dynamics.forward(np.zeros((2, 2)), np.zeros((3, 2)))
