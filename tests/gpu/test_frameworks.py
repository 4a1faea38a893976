"""PyTorch and CuPy on a real GPU."""

import numpy as np
import pytest
import torch

import abreast as ab


@pytest.fixture(autouse=True)
def pytorch_on_a_gpu(cuda):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use a GPU")


def test_pytorch_shares_the_state_in_order_on_its_stream():
    on_cpu, on_gpu = (ab.Sim(ab.load("hopper"), 5000, device) for device in ("cpu", "cuda"))
    on_gpu.step(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        torch.from_dlpack(on_gpu.ctrl).fill_(0.5)
        on_gpu.step(200)
    qpos = torch.from_dlpack(on_gpu.qpos)
    on_cpu.ctrl = 0.5
    on_cpu.step(200)
    assert qpos.data_ptr() == on_gpu.qpos.memory.address
    np.testing.assert_array_equal(qpos.cpu(), on_cpu.qpos)


def test_cupy_shares_the_state():
    cupy = pytest.importorskip("cupy")
    sim = ab.Sim(ab.load("hopper"), 70, "cuda")
    with cupy.cuda.Stream(non_blocking=True):
        cupy.from_dlpack(sim.qvel)[:, 0] = 2.0
        sim.step(5)
        np.testing.assert_allclose(cupy.from_dlpack(sim.qpos)[:, 0].get(), 0.02, rtol=1e-3)


def test_a_captured_step_replays():
    plain, captured = (ab.make("go1-walk", 100, "cuda", copy=False) for _ in range(2))
    actions, graph = torch.zeros(100, 12, device="cuda"), torch.cuda.CUDAGraph()
    for env in (plain, captured):
        env.reset(seed=0)
        env.step(actions)
    with torch.cuda.graph(graph):
        observations = captured.step(actions)[0]
    for _ in range(20):
        actions.normal_()
        graph.replay()
        expected = plain.step(actions)[0]
    np.testing.assert_array_equal(observations, expected)


@pytest.mark.parametrize("physics", ["cuda", "cpu"])
def test_training_improves_the_reward(tmp_path, physics):
    run = ab.train("go1-walk", tmp_path, ppo={"samples": 1_500_000}, device=physics, learner_device="cuda")
    assert ab.evaluate(run)["velocity_error"] < 0.3


@pytest.mark.parametrize(("task", "algo"), [("cartpole", "appo"), ("cartpole", "sac"), ("cartpole-no-velocity", "ppo")])
def test_training_by_other_algorithms_balances_the_pole(tmp_path, task, algo):
    assert ab.evaluate(ab.train(task, tmp_path, algo=algo, device="cuda"))["return"] > 300


def test_gradients_reach_tensors_on_the_gpu():
    def gradient(device):
        ctrl = torch.linspace(-1, 1, 111, device=device).reshape(37, 3).requires_grad_()
        ab.Dynamics(ab.load("hopper"), device=device).forward(
            [0, 1.25, 0, 0, 0, 0], [0] * 6, ctrl
        ).square().sum().backward()
        return ctrl.grad.cpu()

    torch.testing.assert_close(gradient("cuda"), gradient("cpu"))


def test_a_temporary_tensor_is_not_reused_before_it_is_read():
    sim, side = ab.Sim(ab.load("hopper"), 5000, "cuda"), torch.cuda.Stream()
    sim.ctrl[:] = torch.zeros(5000, 3, device="cuda")
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
    with sim.device.stream(side):
        sim.ctrl[:] = torch.full((5000, 3), 0.5, device="cuda")
    torch.full((5000, 3), 9.0, device="cuda")  # PyTorch would put this where the other was.
    assert (sim.ctrl.numpy() == 0.5).all()
