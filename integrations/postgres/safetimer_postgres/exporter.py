"""Serves the metrics over HTTP."""

import socket
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

from .trouble import TroubleError


def listen(endpoint: str, metrics: Callable[[], str]) -> ThreadingTCPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if urlsplit(self.path).path != "/metrics":
                self.send_error(404, "The metrics are at /metrics")
                return
            body = metrics().encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """A line for each scrape would fill the journal."""

    class Exporter(ThreadingTCPServer):
        address_family = socket.AF_INET6 if endpoint.startswith("[") else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    host, _, port = endpoint.rpartition(":")
    if not host:
        raise TroubleError("--listen takes IP:PORT, such as 127.0.0.1:7470")
    try:
        return Exporter((host.strip("[]"), int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        raise TroubleError(f"cannot listen on {endpoint!r}, as IP:PORT: {error}") from None
