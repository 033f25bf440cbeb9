"""Immediate exit on SIGINT and SIGTERM. Python's own handler waits for native code to return."""

import os
import signal
import socket
import sys
import threading

from patchprior.io.atomic import discard_temporary_files

_SHOW_CURSOR = b"\x1b[?25h\n"


def install_signal_handlers() -> None:
    """Start a thread that deletes temporary files and exits when a stop signal arrives."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    stop_signals = signal.SIGINT, signal.SIGTERM
    for signal_number in stop_signals:
        signal.signal(signal_number, lambda *_: None)
    stderr_descriptor = os.dup(sys.stderr.fileno())

    def exit_on_signal() -> None:
        while (signal_number := receiver.recv(1)[0]) not in stop_signals:
            pass
        try:
            discard_temporary_files()
            os.write(stderr_descriptor, _SHOW_CURSOR * os.isatty(stderr_descriptor) + b"stopped\n")
        finally:
            os._exit(128 + signal_number)

    threading.Thread(target=exit_on_signal, daemon=True).start()
