"""Optional dependencies."""

from importlib.util import find_spec

from patchprior._utils.errors import PatchpriorError


def require_extra(extra: str, purpose: str, *module_names: str) -> None:
    """Raise `PatchpriorError`, with the command that installs `extra`, unless all `module_names` are installed."""
    if missing_names := [name for name in module_names if find_spec(name) is None]:
        raise PatchpriorError(
            f'{purpose} needs {" and ".join(missing_names)}; in the patchprior clone, run: pip install ".[{extra}]"'
        )
