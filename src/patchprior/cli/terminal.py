"""A command's output: results on standard output; errors, warnings and progress on standard error."""

import contextlib
import json
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patchprior._utils.errors import PatchpriorWarning
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior.cli.streams import is_terminal, write_line


@dataclass
class Terminal:
    """Prints a command's output, and collects it for `--json`."""

    command: str = ""
    """The command line, for reports."""
    quiet: bool = False
    as_json: bool = False
    record: dict[str, list[Any]] = field(default_factory=lambda: {"results": [], "files": [], "errors": []})

    def print_message(self, text: str) -> None:
        """Print to standard output, unless `--quiet` or `--json` is set."""
        if not (self.quiet or self.as_json):
            self.write_stdout(_escape_unprintable(text))

    def write_stdout(self, text: str) -> None:
        """Write one line. A closed pipe, as after `head`, is not an error; other failures set the exit status."""
        error = write_line(sys.stdout, text)
        if error is not None and not isinstance(error, BrokenPipeError):
            self.report_error(f"cannot write to standard output: {error.strerror}")

    @contextlib.contextmanager
    def print_warnings(self, prefix: str = "") -> Iterator[None]:
        """Print each warning of the block as one line on standard error."""

        def print_warning(message: Warning | str, *_: object, **__: object) -> None:
            self.print_notice(f"warning: {prefix}{message}")

        with warnings.catch_warnings(action="always", category=PatchpriorWarning):
            warnings.showwarning = print_warning
            yield

    def print_notice(self, text: str) -> None:
        """Print to standard error, unless `--quiet` is set."""
        if not self.quiet:
            write_line(sys.stderr, _escape_unprintable(text))

    def report_result(self, text: str, **fields: Any) -> None:
        """Print `text`, and record `fields` as one JSON result."""
        self.record["results"].append(fields)
        self.print_message(text)

    def report_metrics(self, title: str, metrics: dict[str, Any]) -> None:
        """Print `title` and one metric on each line, and record them."""
        self.report_result(title, title=title, **metrics)
        for name, value in metrics.items():
            self.print_message(f"  {name}: {value:.4g}")

    def report_written_files(self, paths: Iterable[Path]) -> None:
        """Print and record the paths of outputs."""
        for path in paths:
            self.record["files"].append(str(path))
            self.print_message(f"  wrote {str(path)!r}")

    def report_skipped_files(self, paths: Sequence[Path]) -> None:
        """Print and record the files in input directories that are not images of a supported format."""
        if paths:
            self.record.setdefault("skipped", []).extend(map(str, paths))
            self.print_notice(f"warning: skipped {len(paths)} unsupported file{'s' * (len(paths) > 1)}:")
        for path in paths:
            self.print_notice(f"  {str(path)!r}")

    def report_error(self, text: str) -> None:
        """Print and record an error, which makes the exit status nonzero."""
        self.record["errors"].append(text)
        write_line(sys.stderr, f"error: {_escape_unprintable(text)}")

    def finish(self) -> int:
        """Print the JSON record if requested, and return the exit status."""
        if self.as_json:
            self.write_stdout(json.dumps(_replace_nonfinite(self.record), indent=2))
        return int(bool(self.record["errors"]))

    @contextlib.contextmanager
    def show_progress(self, subject: str = "", is_logged: bool = False) -> Iterator[ProgressCallback]:
        """Yield a callback that updates a progress bar. `subject` follows each description.

        If standard error is not a terminal and `is_logged` is set, it prints a line at each multiple of 10%.
        """
        logged_percentages: dict[str, int] = {}

        def log_progress(description: str, completed: int, total: int) -> None:
            percentage = 10 * completed // total * 10
            if percentage > logged_percentages.get(description, -1):
                logged_percentages[description] = percentage
                self.print_notice(f"{description} {subject}: {percentage}%")

        if self.quiet or not is_terminal(sys.stderr):
            yield log_progress if is_logged else ignore_progress
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=is_terminal(sys.stdout)) as bar:
            task_id = bar.add_task("", total=None)

            def update_bar(description: str, completed: int, total: int) -> None:
                text = escape(_escape_unprintable(f"{description} {subject}".rstrip()))
                bar.update(task_id, description=text, completed=completed, total=total)

            yield update_bar


def _escape_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _replace_nonfinite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot represent, with `None`."""
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
