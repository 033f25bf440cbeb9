"""The explorer's HTTP server. Requests contain only numbers, never a file, module or path."""

import json
import logging
from http import HTTPStatus

import flask
from werkzeug.serving import BaseWSGIServer, make_server

from patchprior._utils.errors import PatchpriorError
from patchprior.visualization.explorer import Explorer

HOST = "127.0.0.1"
_MAX_REQUEST_BYTES = 4096


def create_app(explorer: Explorer) -> flask.Flask:
    """Create the Flask application, which accepts only same-origin requests to a loopback host name."""
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)

    @app.before_request
    def reject_cross_origin_request() -> None:
        if flask.request.origin not in (None, f"http://{flask.request.host}"):
            flask.abort(HTTPStatus.FORBIDDEN)
        if flask.request.method == "POST" and not flask.request.is_json:  # A cross-site form cannot send JSON.
            flask.abort(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(
            {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
        )
        return response

    def stream_run() -> flask.Response:
        lines = (json.dumps(message) + "\n" for message in explorer.start_run(flask.request.get_json()))
        return flask.Response(lines, mimetype="application/x-ndjson")

    def handle_bad_request(error: Exception) -> tuple[dict[str, str], int]:
        message = str(error) if isinstance(error, PatchpriorError) else "request body has missing or invalid fields"
        return {"error": message}, HTTPStatus.BAD_REQUEST

    app.get("/")(explorer.render_page)
    app.post("/run")(stream_run)
    app.post("/recurrence", endpoint="recurrence")(lambda: explorer.query_recurrence(flask.request.get_json()))
    app.post("/save", endpoint="save")(lambda: explorer.save_result(flask.request.get_json()))
    for exception_type in (PatchpriorError, KeyError, TypeError, ValueError):
        app.register_error_handler(exception_type, handle_bad_request)
    return app


def create_server(explorer: Explorer, port: int = 0) -> BaseWSGIServer:
    """Bind a threaded server to `port` on the loopback interface. Port 0 selects a free one."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    return make_server(HOST, port, create_app(explorer), threaded=True)
