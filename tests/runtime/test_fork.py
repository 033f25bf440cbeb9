"""A forked child finishes, although it inherits native thread pools without their threads."""

import os

import pytest

from tests.subprocesses import run_python

pytestmark = pytest.mark.skipif(
    not hasattr(os, "fork") or os.process_cpu_count() < 2, reason="requires fork, and two CPUs for a thread pool"
)

PROGRAM = """
import os, signal, sys
import numpy as np
import patchprior

image = np.random.default_rng(0).integers(256, size=(256, 256), dtype=np.uint8)
workers = None
{setup}
expected = {expression}
for workers in (None, 1, None, 1):  # Whether a child deadlocks depends on the parent's threads at the fork.
    if os.fork() == 0:
        signal.alarm(120)  # Terminates a deadlocked child.
        sys.exit(0 if np.allclose({expression}, expected, rtol=0, atol=1) else 1)
    exit_code = os.waitstatus_to_exitcode(os.wait()[1])
    assert exit_code == 0, exit_code
"""
TORCH_SETUP = """
import torch
torch.set_num_threads(2)
module = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
torch.nn.init.constant_(module.weight, 1 / 9)
module.register_buffer("large_buffer", torch.ones(1 << 20))
batch = torch.tensor(image / 255)[None, None]
"""


def test_child_that_used_auto_exits_normally():
    run_python(PROGRAM.format(setup="", expression="patchprior.denoise(image, 25, workers=workers)"))


@pytest.mark.parametrize(
    "expression",
    [
        "[patchprior.denoise(image, 25, module, device=device) for device in (None, 'cpu')]",
        "patchprior.as_torch(lambda x: x)(batch, 0.1).numpy() * 255",
    ],
    ids=["module", "as_torch"],
)
def test_child_runs_pytorch(expression):
    pytest.importorskip("torch")
    run_python(PROGRAM.format(setup=TORCH_SETUP, expression=expression))
