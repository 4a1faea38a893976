"""Actuator networks, against MuJoCo driven by PyTorch or ONNX Runtime."""

import collections
import warnings

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import abreast as ab
from abreast.sim.rigid.components.networks.onnx_network import OnnxNetwork
from abreast.tasks import Reward, Task, transfer, with_actuator_network

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
nn = torch.nn

XML = """<mujoco><option timestep="0.005" integrator="{}"/><default><joint axis="0 1 0" damping="0.3" armature="0.02"/>
<geom size="0.02" fromto="0 0 0 0 0 -0.2" type="capsule" contype="0"/></default>
<worldbody><body><joint name="hip"/><geom/><body pos="0 0 -0.2"><joint name="knee"/><geom/>
<body pos="0 0 -0.2"><joint name="ankle"/><geom/></body></body></body></worldbody>
<actuator><position name="hip" joint="hip" kp="9" kv="1" forcerange="-0.4 0.4"/><position name="knee" joint="knee" kp="3"/>
<position name="ankle" joint="ankle" kp="5" gear="2" ctrlrange="-0.6 0.6"/></actuator></mujoco>"""
REPLACED = ["ankle", "hip"]
INPUTS = {"error": 2.0, "velocity": -0.25}


def leg(integrator="implicitfast"):
    return ab.load(mujoco.MjModel.from_xml_string(XML.format(integrator)))


def mlp(features=6, activation=nn.Softsign, width=20):
    torch.manual_seed(0)
    layers = nn.Linear(features, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 1)
    return nn.Sequential(*layers)


class Recurrent(nn.Module):
    """It has the form of Isaac Lab's ANYdrive network."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.recurrent = kind(2, 8, num_layers=2, batch_first=True)
        self.head = nn.Linear(8, 1)

    def forward(self, x, state):
        x, state = self.recurrent(x, state)
        return self.head(x).squeeze(), state


def export(module, arguments, path, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), arguments, str(path), **{"dynamo": False} | options)
    return path


def in_mujoco(model, torque_of, targets, ages, steps_in_period):
    """Return qpos and the actuators' forces at each step. `torque_of` takes a joint's number and its features."""
    mj = model.to_mujoco()
    replaced = [mj.actuator(name).id for name in REPLACED]
    mj.actuator_gainprm[replaced, 0], mj.actuator_biasprm[replaced], mj.actuator_ctrllimited[replaced] = 1, 0, False
    data = mujoco.MjData(mj)
    pasts = {k: collections.deque([(0.0, 0.0)] * 9, 9) for k in replaced}
    records = []
    for step, target in enumerate(targets):
        data.ctrl[1] = target[1]
        for k in replaced if step % steps_in_period == 0 else ():
            gear = mj.actuator_gear[k, 0]
            error = (np.clip(target[k], -0.6, 0.6) if k == 2 else target[k]) / gear - data.qpos[k]
            pasts[k].appendleft((INPUTS["error"] * error, INPUTS["velocity"] * data.qvel[k]))
            features = np.array([pasts[k][age][signal] for signal in range(2) for age in ages], np.float32)
            data.ctrl[k] = 4.0 * torque_of(k, features) / gear
        mujoco.mj_step(mj, data)
        records.append([*data.qpos, *data.actuator_force])
    return np.array(records)


def assert_follows_mujoco(network, make_oracle, ages, steps_in_period=1, integrator="implicitfast", device="cpu"):
    model = leg(integrator)
    options = {"inputs": INPUTS, "history": ages, "torque_scale": 4.0, "period": 0.005 * steps_in_period}
    motors = ab.ActuatorNetwork(model, network, actuators=REPLACED, **options)
    sim = ab.Sim(model, 19, device=device, components={"motors": motors})
    rng = np.random.default_rng(0)
    targets = rng.uniform(-2, 2, (20, 19, 3)).repeat(30, axis=0).astype(np.float32)  # 3 s
    sim.ctrl = 1.0
    sim.step(7)
    sim.reset()  # This must clear the history, the state and the phase.
    records = []
    for target in targets:
        sim.ctrl = target
        sim.step()
        records.append(np.c_[sim.device.to_numpy(sim.qpos), sim.device.to_numpy(sim.actuator_force)])
    for world in (0, 18):
        expected = in_mujoco(model, make_oracle(), targets[:, world], ages, steps_in_period)
        assert np.ptp(expected[:, [3, 5]], axis=0).min() > 0.01
        assert_allclose(np.array(records)[:, world], expected, atol=2e-4)


def in_torch(module, is_recurrent):
    states = collections.defaultdict(lambda: None)

    @torch.no_grad()
    def torque_of(joint, features):
        if not is_recurrent:
            return module(torch.tensor(features)).item()
        torque, states[joint] = module(torch.tensor(features)[None, None], states[joint])
        return torque.item()

    return torque_of


def test_an_mlp_over_a_history_follows_pytorch(device, either_form):
    module = mlp()
    assert_follows_mujoco(module, lambda: in_torch(module, False), (0, 2, 4), steps_in_period=2, device=device)


def test_an_lstm_follows_pytorch(device):
    module = Recurrent(nn.LSTM)
    assert_follows_mujoco(module, lambda: in_torch(module, True), (0,), device=device)


def test_a_gru_from_a_file_follows_onnx_runtime_under_rk4(tmp_path):
    path = export(Recurrent(nn.GRU), (torch.zeros(1, 1, 2), torch.zeros(2, 1, 8)), tmp_path / "gru.onnx")
    session = onnxruntime.InferenceSession(path)
    names = [value.name for value in session.get_inputs()]

    def make_oracle():
        states = collections.defaultdict(lambda: np.zeros((2, 1, 8), np.float32))

        def torque_of(joint, features):
            torque, states[joint] = session.run(
                None, dict(zip(names, (features[None, None], states[joint]), strict=True))
            )
            return torque.item()

        return torque_of

    assert_follows_mujoco(path, make_oracle, (0,), steps_in_period=3, integrator="RK4")


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        activations = nn.ELU(0.5), nn.LeakyReLU(0.2), nn.ReLU(), nn.Softplus(), nn.SiLU(), nn.Tanh(), nn.PReLU()
        activations += nn.GELU(), nn.GELU("tanh"), nn.LayerNorm(10), nn.Sequential(nn.Tanh(), nn.BatchNorm1d(10))
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(10, 10), kind) for kind in activations)
        for values in (*self.layers[-2][1].parameters(), *self.layers[-1].parameters()):
            nn.init.uniform_(values, -1.0, 1.0)
        self.layers[-1](torch.randn(5, 10))  # The batch norm gets statistics.
        self.over_time = nn.LSTM(2, 4)

    def forward(self, x):
        low, high = (x / 2 - 0.1).chunk(2, dim=1)
        summary = self.over_time(x.view(2, 3, 1).permute(1, 2, 0))[0][-1]
        joined = torch.cat([low.clamp(-0.3, 0.4), -high.abs().sqrt().exp(), summary], 1)
        total = sum(layer(joined) for layer in self.layers) + joined.sign() * joined**2 + joined.mean()
        total = torch.where(joined < 0.1, total, 2 * total) + (joined >= 0.2).float()
        return torch.maximum(total, joined[:, 1:2]).flatten()


@pytest.mark.parametrize(
    "options", [{"opset_version": 13}, {}, pytest.param({"dynamo": True}, marks=pytest.mark.thorough)], ids=str
)
def test_assorted_layers_agree_with_onnx_runtime(options, tmp_path, rng):
    torch.manual_seed(0)
    path = export(Assorted(), (torch.zeros(1, 6),), tmp_path / "net.onnx", input_names=["x"], **options)
    network, session = OnnxNetwork.read(path), onnxruntime.InferenceSession(path)

    def evaluate(x, out):
        for k, value in enumerate(network([x[ab.kernel.index(), k] for k in range(6)], [])[0]):
            out[ab.kernel.index(), k] = value

    x, out = rng.normal(size=(9, 6)).astype(np.float32), np.zeros((9, 10), np.float32)
    ab.kernel.Kernel(evaluate).launch(9, x, out)
    assert_allclose(out, [session.run(None, {"x": row[None]})[0] for row in x], atol=1e-5)


def test_snapshots_hold_a_networks_memory():
    sim = ab.Sim(leg(), 2, components={"motors": ab.ActuatorNetwork(leg(), mlp(4), history=(0, 3), period=0.01)})
    sim.ctrl = 0.5
    sim.step(7)
    saved = sim.snapshot()
    sim.step(9)
    expected = sim.qpos.copy()
    sim.restore(saved)
    sim.step(9)
    assert_array_equal(sim.qpos, expected)


@pytest.mark.thorough
def test_scripted_modules_and_cells_are_taken():
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.LSTMCell(2, 5), nn.Linear(5, 1)

        def forward(self, x, state):
            state = self.cell(x, state)
            return self.head(state[0]), state

    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.trace(Recurrent(nn.LSTM), (torch.zeros(1, 1, 2), tuple(torch.zeros(2, 2, 1, 8))))
    assert ab.ActuatorNetwork(leg(), scripted).fields["memory"].shape == (3, 32)
    assert ab.ActuatorNetwork(leg(), Cell()).fields["memory"].shape == (3, 10)


def servo_network(kp, kd):
    module = nn.Linear(2, 1, bias=False)
    module.weight.data = torch.tensor([[kp, -kd]])
    return module


def test_a_network_that_copies_a_servo_changes_nothing_in_a_task(rng):
    task = Task(
        name="leg",
        model=leg("Euler"),
        substeps=4,
        episode_seconds=0.5,
        observations={"state": lambda world: [world.qpos, world.actuator_force]},
        rewards={"none": Reward(lambda world: 0.0)},
    )
    task = transfer.with_action_latency(task, (0.0, 0.03))
    learnt = with_actuator_network(task, servo_network(9.0, 1.0), actuators=["hip"])
    learnt = with_actuator_network(learnt, servo_network(3.0, 0.0), "knees", actuators=["knee"])
    envs = [ab.make(each, 5) for each in (task, learnt)]
    assert_array_equal(*(env.reset(seed=0)[0] for env in envs))
    for _ in range(100):
        actions = rng.uniform(-1, 1, (5, 3)).astype(np.float32)
        assert_allclose(*(env.step(actions)[0] for env in envs), atol=1e-4)


@pytest.mark.thorough
def test_a_walking_robot_stands_on_a_network_and_falls_without_torque():
    task = ab.tasks.build("go1-walk")
    falls = []
    for kp, kd in ((35.0, 0.5), (0.0, 0.0)):
        env = ab.make(with_actuator_network(task, servo_network(kp, kd)), 8)
        env.reset(seed=0)
        for _ in range(75):
            ended = env.step(np.zeros(env.action_space.shape))[2]
            falls.append((kp, (ended | (env.qpos[:, 2] < 0.15)).sum()))
    assert not any(count for kp, count in falls if kp) and any(count for kp, count in falls if not kp)


class Branching(nn.Module):
    def forward(self, x):
        return x[:, :1] if x[0, 0] > 0 else x[:, 1:]


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (mlp(6), {}, "does not take 2 features"),
        (nn.Linear(2, 3), {}, "maps 2 to 3"),
        (mlp(2, lambda: nn.Softmax(1)), {}, "operator Softmax"),
        (Branching(), {}, "other results"),
        (lambda x: x, {}, "torch.nn.Module or"),
        ("weights.pt", {}, "can run code"),
        ("missing.onnx", {}, "no such file"),
        (mlp(2), {"period": 0.007}, "whole multiple"),
        (mlp(2), {"inputs": {"eror": 1.0}}, "Did you mean 'error'"),
        (mlp(2), {"history": [-1]}, "age"),
        (mlp(2), {"actuators": ["hp"]}, "Did you mean 'hip'"),
    ],
)
def test_bad_arguments_are_refused(network, options, message):
    with pytest.raises(ab.AbreastError, match=message):
        ab.ActuatorNetwork(leg(), network, **options)


def test_an_actuator_is_replaced_once_and_must_be_given_its_force():
    class Forgetful(ab.Actuator):
        replaces = ("knee",)

        def apply(self, view, loads):
            pass

    with pytest.raises(ab.AbreastError, match="replaced twice"):
        ab.Sim(leg(), components={"a": Forgetful(), "b": Forgetful()})
    with pytest.raises(ab.AbreastError, match=r"must call loads\.set_actuator_force"):
        ab.Sim(leg(), components={"a": Forgetful()}).step()


def test_weights_are_read_from_beside_the_file_and_from_nowhere_else(tmp_path):
    path = export(mlp(2), (torch.zeros(1, 2),), tmp_path / "net.onnx")
    expected = OnnxNetwork.read(path)([0.3, -1.0], [])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert OnnxNetwork.read(path)([0.3, -1.0], []) == expected
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    (tmp_path / "inner").mkdir()
    del model.graph.initializer[1:]
    (tmp_path / "inner/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ab.AbreastError, match="cannot be read as ONNX"):
        OnnxNetwork.read(tmp_path / "inner/net.onnx")


@pytest.mark.thorough
def test_damaged_files_are_refused_or_still_work(tmp_path, rng):
    content = export(Recurrent(nn.GRU), (torch.zeros(1, 1, 2), torch.zeros(2, 1, 8)), tmp_path / "a.onnx").read_bytes()
    refused = 0
    for trial in range(150):
        damaged = bytearray(content if trial % 5 else content[: rng.integers(len(content))] + b"\0")
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        (tmp_path / "b.onnx").write_bytes(damaged)
        try:
            OnnxNetwork.read(tmp_path / "b.onnx")
        except ab.AbreastError:
            refused += 1
    assert refused > 30
