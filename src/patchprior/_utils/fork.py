"""Detection of native thread pools that a forked child process inherits without their threads."""

import os
import sys

_has_inherited_torch = False


def has_inherited_torch() -> bool:
    """Return whether this process was forked from one that had loaded PyTorch, and so may lack its OpenMP threads."""
    return _has_inherited_torch


def _record_fork() -> None:
    global _has_inherited_torch
    _has_inherited_torch = "torch" in sys.modules


def install_fork_handler() -> None:
    """Register the handler that `has_inherited_torch` depends on."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_record_fork)
