"""The entry point: command registration, shared options and one-line errors."""

import gc
import inspect
import shlex
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import patchprior
from patchprior._utils.errors import PatchpriorError
from patchprior.cli.compare import compare
from patchprior.cli.deblur import deblur, estimate_blur_kernel
from patchprior.cli.demo import demo
from patchprior.cli.denoise import denoise
from patchprior.cli.explore import explore
from patchprior.cli.flow import flow
from patchprior.cli.idealize import idealize
from patchprior.cli.inpaint import inpaint
from patchprior.cli.inspect import inspect as inspect_command
from patchprior.cli.options import Json, Quiet, Workers
from patchprior.cli.reproduce import reproduce
from patchprior.cli.signals import install_signal_handlers
from patchprior.cli.stats import stats
from patchprior.cli.streams import prepare_standard_streams
from patchprior.cli.terminal import Terminal
from patchprior.cli.train import train
from patchprior.cli.upscale import upscale
from patchprior.io.atomic import enforce_output_checks

_GC_THRESHOLD = 200_000
"""Allocations between collections. Imports create many objects and no garbage, so collecting slows a short run."""


def _add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command(terminal, ...)` in a Typer command that also accepts --workers, --quiet and --json."""

    def run_command(
        *, context: typer.Context, workers: Workers = None, quiet: Quiet = False, json: Json = False, **arguments: Any
    ) -> None:
        from patchprior._utils.parallelism import limit_workers
        from patchprior.backends.cpu.compile_events import notify_on_compile

        terminal = _configure_terminal(context, quiet, json)
        notice = "Compiling for this CPU, which takes several seconds. Later runs use the cache."
        with (
            limit_workers(workers),
            notify_on_compile(lambda: terminal.print_notice(notice)),
            enforce_output_checks(),
            terminal.print_warnings(),
        ):
            command(terminal, **arguments)

    command_parameters = list(inspect.signature(command).parameters.values())[1:]
    shared_parameters = list(inspect.signature(run_command).parameters.values())[:-1]
    run_command.__signature__ = inspect.Signature(command_parameters + shared_parameters)  # type: ignore[attr-defined]
    run_command.__name__ = command.__name__
    run_command.__doc__ = command.__doc__
    run_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in command_parameters + shared_parameters
    }
    return run_command


def _configure_terminal(context: typer.Context, quiet: bool, json: bool) -> Terminal:
    terminal: Terminal = context.obj
    terminal.quiet |= quiet
    terminal.as_json |= json
    return terminal


app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS = (
    demo,
    idealize,
    compare,
    inspect_command,
    denoise,
    deblur,
    estimate_blur_kernel,
    inpaint,
    stats,
    upscale,
    flow,
    train,
    reproduce,
    explore,
)
for command_function in _COMMANDS:
    app.command()(_add_shared_options(command_function))


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Visualize image priors, measure patch recurrence, and restore images."""
    if version or context.invoked_subcommand is None:
        context.obj.write_stdout(f"patchprior {patchprior.__version__}" if version else context.get_help())
        raise typer.Exit
    _configure_terminal(context, quiet, json)


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status. Without `arguments`, use `sys.argv` and handle signals."""
    if arguments is None:
        prepare_standard_streams()
        install_signal_handlers()
        gc.set_threshold(_GC_THRESHOLD)
    terminal = Terminal(shlex.join(["patchprior", *(sys.argv[1:] if arguments is None else arguments)]))
    status = 0
    try:
        status = app(arguments, prog_name="patchprior", standalone_mode=False, obj=terminal) or 0
    except typer.TyperException as error:
        terminal.report_error(f"{' '.join(error.format_message().split())} See --help.")
        status = 2
    except (PatchpriorError, OSError) as error:
        terminal.report_error(str(error))
    except MemoryError:
        terminal.report_error("out of memory; try a smaller image or fewer --workers")
    return max(status, terminal.finish())
