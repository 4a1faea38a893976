"""Each family of tasks is imported only when one of its tasks is asked for."""

import subprocess
import sys

import abreast as ab
from abreast.tasks import catalogue

PROGRAM = """
import sys

def families():
    return {name.split(".")[2] for name, module in sys.modules.items()
            if name.startswith("abreast.tasks.") and hasattr(module, "__path__")}

import abreast.tasks, gymnasium
assert gymnasium.spec("abreast/drone-race-v0").kwargs == {"task": "drone-race"}
assert "abreast.env" not in sys.modules

import abreast as ab
from abreast.tasks import Task
assert "go1-walk" in ab.tasks.names() and families() == set(), families()

ab.make("cartpole", 4)
assert families() == {"classic"}, families()
assert ab.tasks.terms.with_marker and ab.tasks.transfer.with_action_latency and ab.tasks.arms.arm.Arm
"""


def test_making_one_task_imports_no_other_family():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_name_leads_to_a_task_with_a_summary_of_its_own():
    summaries = {catalogue.entry(name).summary for name in ab.tasks.names()}
    assert len(summaries) == len(ab.tasks.names()) and "" not in summaries
