"""Long compilations can be interrupted, and say that they are under way."""

import _thread
import subprocess
import sys
import threading

import numpy as np
import pytest

from abreast import AbreastError, kernel as K
from abreast.kernel.compiler import compiling, llvm


def double(x):
    x[K.index()] *= 2.0


@pytest.fixture
def all_are_long(tmp_path, monkeypatch):
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path))
    monkeypatch.setattr(llvm, "_LONG_IR", 0)


def test_ctrl_c_kills_the_compiler_and_the_next_compilation_works(all_are_long, monkeypatch):
    children, x = [], np.ones(3, np.float32)

    class Endless(subprocess.Popen):
        def communicate(self, request):
            children.append(self)
            _thread.interrupt_main()
            return super().communicate(request)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(compiling, "_START", "import time; time.sleep(600)")
        patch.setattr(subprocess, "Popen", Endless)
        K.Kernel(double).launch(3, x)
    assert [child.poll() is not None for child in children] == [True]
    K.Kernel(double).launch(3, x)
    assert x.tolist() == [2.0] * 3


def test_a_compiler_that_dies_is_reported(all_are_long, monkeypatch):
    monkeypatch.setattr(compiling, "_START", "raise MemoryError")
    with pytest.raises(AbreastError, match=r"status 1.*MemoryError"):
        K.Kernel(double).launch(3, np.ones(3, np.float32))


def test_interruptible_work_gives_its_result_or_its_error():
    assert compiling.interruptible(lambda: 3) == 3
    with pytest.raises(ZeroDivisionError):
        compiling.interruptible(lambda: 1 / 0)


def test_only_a_long_compilation_says_so(monkeypatch):
    said, spoken = [], threading.Event()

    class Listener:
        write, flush = said.append, spoken.set

    monkeypatch.setattr(sys, "stderr", Listener())
    monkeypatch.setattr(compiling, "QUIET_SECONDS", 600)
    K.Kernel(double).bind(3, np.ones(3, np.float32))
    assert not said
    monkeypatch.setattr(compiling, "QUIET_SECONDS", 0)
    K.Kernel(lambda x: spoken.wait(600) and double(x)).bind(3, np.ones(3, np.float32))
    assert "compiling" in said[0]
