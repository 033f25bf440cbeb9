"""Running a program in a fresh interpreter, for behavior that depends on imports, forks or process exit."""

import contextlib
import os
import signal
import subprocess
import sys

DEADLOCK_TIMEOUT = 600  # Seconds. Long enough to compile every kernel that a program needs on a busy machine.


def run_python(program, *arguments, environment=None):
    """Return the standard output of `program`, which must exit with status 0. A None in `environment` unsets."""
    variables = {name: str(value) for name, value in (os.environ | (environment or {})).items() if value is not None}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, text=True, start_new_session=True, **pipes) as process:
        try:
            output, error_output = process.communicate(timeout=DEADLOCK_TIMEOUT)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # The group includes forked children.
            raise
    assert process.returncode == 0, error_output
    return output
