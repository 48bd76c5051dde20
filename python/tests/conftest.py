import os
import subprocess
import sys
from pathlib import Path

import pytest
import railgauge

REPOSITORY = Path(__file__).resolve().parents[2]
os.environ["RAILGAUGE_SECRET"] = "a test"


@pytest.fixture
def run():
    """Runs a shell line in the repository, with this environment's programs and the yardsticks on its path."""

    def run(line, status=0):
        path = f"{Path(sys.executable).parent}:{REPOSITORY}/yardsticks:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
        ended = subprocess.run(
            line, shell=True, cwd=REPOSITORY, env=environment, capture_output=True, text=True, timeout=600, check=False
        )
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run


@pytest.fixture
def ends():
    """A sender, a receiver, and the receiver's handle to the sender."""
    with railgauge.Engine() as sender, railgauge.Engine() as receiver:
        yield sender, receiver, receiver.connect(sender.listen("127.0.0.1:0"))
