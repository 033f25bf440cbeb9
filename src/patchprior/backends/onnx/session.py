"""ONNX files, in ONNX Runtime."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from patchprior._utils.errors import FileError
from patchprior._utils.parallelism import get_native_thread_count
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array

_FATAL_SEVERITY = 4  # Failures arrive as exceptions, so the log would only repeat them.
_live_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def _leak_inherited_sessions() -> None:
    """Keep a forked child from ever destroying its parent's sessions: the destructor joins threads that it lacks."""
    for session in _live_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # A Python reference would be released at shutdown.
    _live_sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


class OnnxModel:
    """An ONNX file that runs on as many threads as `workers` allows."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_file():
            raise FileError(f"{quote_path(path)} does not exist; check the path")
        self._sessions: dict[tuple[int, int], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.path,)

    @property
    def session(self) -> Any:
        """The session for this process and thread count: its threads are fixed at creation, and lost in a fork."""
        key = os.getpid(), get_native_thread_count()
        return self._sessions.get(key) or self._sessions.setdefault(key, self._create_session())

    @property
    def metadata(self) -> Mapping[str, str]:
        """The file's custom metadata."""
        return dict(self.session.get_modelmeta().custom_metadata_map)

    def run(self, inputs: Mapping[str, Array]) -> Array:
        """Return the model's first output."""
        first_output: Array = self.session.run(None, inputs)[0]
        return first_output

    def _create_session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # For Windows ETW builds, which ignore ORT_DISABLE_TELEMETRY.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_native_thread_count()
        options.log_severity_level = _FATAL_SEVERITY
        options.enable_mem_pattern = False  # It would plan, and keep, another block of memory for each shape.
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Our kernels need the cores next.
        try:
            session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no narrower base.
            detail = " ".join(str(error).split())
            raise FileError(
                f"{quote_path(self.path.name)} is not a model that ONNX Runtime can load: {detail}"
            ) from error
        _live_sessions.add(session)
        return session
