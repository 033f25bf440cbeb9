"""The connection to a Dask cluster."""

from typing import Any

from patchprior._utils.errors import PatchpriorError

CONNECT_TIMEOUT_SECONDS = 10


def connect_to_scheduler(address: str) -> Any:
    """Return a `distributed.Client` that is not the process's default one."""
    import distributed  # Slow to import.

    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PatchpriorError(f"cannot connect to scheduler={address!r}; start it, or omit scheduler") from error
