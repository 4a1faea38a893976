"""Folding, errors, the cache and the threads."""

import gc
import math
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from abreast import AbreastError, kernel as K
from abreast.kernel.compiler import codegen
from abreast.kernel.compiler.cache import cache_folder


def test_tracing_folds_shares_and_prunes():
    @K.kernel
    def wasteful(x):
        a = x[K.index()]
        unread = K.Scratch(4, fill=0.0)
        for k in K.loop(4):
            unread[k] += a / 3.0
        x[K.index()] = (0.0 * K.exp(a) + 1.0 * K.sqrt(a)) + K.sqrt(a + 0.0)

    body = wasteful.source(4, np.ones(4, np.float32)).split("ret void")[0]
    assert body.count("@llvm.sqrt") == body.count("fadd") == 1
    assert not any(word in body for word in ("fmul", "fdiv", "fma", "br "))


def escapes(x):
    with K.when(x[0] > 0):
        inner = x[1] + 1
    x[0] = inner


def breaks(x):
    for _ in K.loop(5):
        break


def truncates(x):
    K.Var(0).value = x[0]


def races(x):
    x[0] = K.index()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 if x[0] > 0 else 2, r"K.where\(condition, a, b\)"),
        (lambda x: range(x.shape[0]), r"K.loop\(n\)"),
        (lambda x: math.sin(x[0]), "K.sin"),
        (lambda x: x[0], "returns a value"),
        (lambda x: x[0, 0], "1 axes"),
        (lambda x: x[x[0]], "one integer"),
        (lambda x: x[-1], "out of range"),
        (lambda x: x.__setitem__(9, 1.0), r"x has shape \(4,\).*from 10"),
        (lambda x: K.where(x[0], 1, 2), "must be a bool"),
        (lambda x: K.index() + K.index().astype(K.uint32), "do not mix"),
        (lambda x, y: None, "missing a required argument"),
        (escapes, "K.Var before the block"),
        (breaks, "break or return"),
        (truncates, "from 0.0 instead of 0"),
        (races, "varies by lane"),
    ],
)
def test_mistakes_say_what_to_write(function, message):
    with pytest.raises(AbreastError, match=message):
        K.Kernel(function).launch(4, np.ones(4, np.float32))


def double(source, target):
    target[K.index()] = 2 * source[K.index()]


def test_arrays_are_checked_before_a_launch():
    kernel, x = K.Kernel(double), np.ones(8, np.float32)
    for args, message in [
        ((x, x[:5]), r"target has shape \(5,\)"),
        ((x, np.broadcast_to(x, 8)), "read-only"),
        ((x.astype(np.int64), x), "not int64"),
        (("text", x), "not this str"),
    ]:
        with pytest.raises(AbreastError, match=message):
            kernel.launch(8, *args)
    kernel.launch(0, x, x)
    assert (x == 1).all()


def test_any_strides_work():
    source, target = np.arange(90, dtype=np.float32), np.zeros((30, 2), np.float32)
    K.Kernel(double).launch(30, source[::-3], target[:, 1])
    np.testing.assert_array_equal(target, np.c_[np.zeros(30), 2 * source[::-3]])


def test_a_bound_launch_takes_new_arguments_and_keeps_its_arrays_alive():
    @K.kernel
    def scale(x, factor, out):
        out[K.index()] = factor * x[K.index()]

    out = np.zeros(5000, np.float32)
    launch = scale.bind(5000, np.arange(5000, dtype=np.float32), 2.0, out)
    gc.collect()
    launch()
    np.testing.assert_array_equal(out, 2 * np.arange(5000))
    launch(3.0, other := np.zeros_like(out))
    np.testing.assert_array_equal(other, 3 * np.arange(5000))
    for wrong, message in [(out[:9], r"shape \(9,\)"), (out.astype(float), "was bound to"), (1.0, "was bound to")]:
        with pytest.raises(AbreastError, match=message):
            launch(wrong)


def doubles_correctly(count=9):
    x = np.arange(count, dtype=np.float32)
    K.Kernel(double).launch(count, x, x, device=K.Cpu(threads=3))
    return bool((x == 2 * np.arange(count)).all())


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path))
    calls, promote = [], codegen._promote_variables
    monkeypatch.setattr(codegen, "_promote_variables", lambda *args: calls.append(promote(*args)))
    return calls


def test_the_cache_is_private_and_serves_any_count(compilations, tmp_path):
    assert doubles_correctly(9) and doubles_correctly(1000)
    assert len(compilations) == 1
    (entry,) = (tmp_path / "kernels").iterdir()
    if sys.platform != "win32":
        assert (entry.stat().st_mode & 0o777, entry.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_the_cache_is_in_the_documented_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("ABREAST_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if sys.platform == "win32":
        assert cache_folder() == Path(os.environ["LOCALAPPDATA"], "abreast", "Cache")
        return
    assert cache_folder() == Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "abreast"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "abreast"


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:200], lambda code: code[:-300] + bytes(300)])
def test_a_damaged_entry_is_rebuilt(compilations, tmp_path, damage):
    doubles_correctly()
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert doubles_correctly() and doubles_correctly()
    assert len(compilations) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_cache_that_others_can_write_is_not_trusted(compilations, tmp_path):
    doubles_correctly()
    (tmp_path / "kernels").chmod(0o777)
    assert doubles_correctly()
    assert len(compilations) == 2


def test_an_unwritable_cache_only_costs_time(compilations, tmp_path):
    (tmp_path / "kernels").write_text("a file is in the way")
    assert doubles_correctly() and doubles_correctly()
    assert len(compilations) == 2


def test_threads_compile_and_launch_at_once(compilations):
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(doubles_correctly, range(50_000, 50_016)))


def child_works():
    assert doubles_correctly(100_000)
    assert any(thread.name.startswith("abreast") for thread in threading.enumerate())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_the_pool_survives_a_fork():
    assert doubles_correctly(100_000)
    child = multiprocessing.get_context("fork").Process(target=child_works)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_default_thread_count_follows_affinity():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import abreast.kernel as K; print(K.Cpu().threads)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"


def test_code_finds_its_constants_beside_a_huge_mapping():
    code = """
import numpy as np, abreast as ab
huge, sims = np.empty(3 << 30, np.uint8), [ab.Sim(ab.load("inverted_pendulum")) for _ in range(25)]
for sim in sims:
    sim.step()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
