"""`patchprior explore`."""

from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def explore(
    terminal: Terminal,
    image: Annotated[Path, typer.Argument(help="The image to explore.")],
    output: shared.OutputDirectory = Path("out"),
    prior: Annotated[list[str] | None, typer.Option(help=f"A prior to offer first. {shared.PRIOR_HELP}")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="A port on the loopback interface.", show_default="any free port")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
    data_range: shared.DataRange = None,
    device: shared.Device = None,
) -> None:
    """Show each iteration of an idealization in a local web page."""
    import threading
    import webbrowser

    from patchprior._utils.parallelism import get_worker_count
    from patchprior.cli.inputs import get_single_image, read_input_file
    from patchprior.cli.prior_parsing import parse_prior
    from patchprior.priors.registry import PRIORS
    from patchprior.visualization.explorer import Explorer
    from patchprior.visualization.explorer_server import HOST, create_server

    priors = {name: parse_prior(name) for name in (*(prior or ()), "nlm", *PRIORS)}
    settings = {"data_range": data_range, "device": device, "workers": get_worker_count()}
    image_data = read_input_file(image)
    get_single_image(image_data, image)  # Rejects a stack.
    with create_server(Explorer(image, image_data, priors, output, settings), port) as server:
        url = f"http://{HOST}:{server.port}/"
        terminal.write_stdout(f"Exploring at {url} until Ctrl-C")
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()
