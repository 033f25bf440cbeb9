"""ONNX Runtime's telemetry is off. An import hook exits before the library could load with it on."""

import pickle

import pytest

import patchprior
from tests.subprocesses import run_python

IMPORT_GUARD = """
import os, sys

class ImportGuard:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            print("onnxruntime was about to load with telemetry on", file=sys.stderr, flush=True)
            os._exit(1)

sys.meta_path.insert(0, ImportGuard())
import numpy as np
image = np.random.default_rng(0).integers(256, size=(32, 32), dtype=np.uint8)
"""
PROGRAMS = {
    "default denoiser": "import patchprior; patchprior.denoise(image, 25)",
    "import by the caller": "import patchprior; import onnxruntime",
    "task unpickled by a worker": "import pickle; pickle.loads(bytes.fromhex(sys.argv[1]))(image, 25)",
}


@pytest.mark.parametrize(
    ("entry_point", "initial_value"), [*((name, None) for name in PROGRAMS), ("default denoiser", "0")]
)
def test_onnx_runtime_loads_with_telemetry_disabled_and_stores_no_identifier(entry_point, initial_value, tmp_path):
    program = f"{IMPORT_GUARD}\n{PROGRAMS[entry_point]}\nassert 'onnxruntime' in sys.modules"
    environment = {"ORT_DISABLE_TELEMETRY": initial_value, "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}

    run_python(program, pickle.dumps(patchprior.Auto()).hex(), environment=environment)

    assert list(tmp_path.rglob("*")) == []
