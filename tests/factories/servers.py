"""Mock servers on the loopback interface, and probes of the services under test."""

import json
import socket
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import psutil

_POLL_INTERVAL_S = 0.02
_BUFFER_BYTES = 65_536


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.requests.append(f"POST {self.path}")
        self.send_response(self.server.statuses.get(self.path, 204))
        self.send_header("Location", "/moved")
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(f"GET {self.path}")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


class _SmtpHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 mock\r\n")
        for line in self.rfile:
            command = line[:4].upper()
            if command == b"DATA":
                self.wfile.write(b"354 continue\r\n")
                self.server.messages.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 closing\r\n" if command == b"QUIT" else b"250 ok\r\n")


class _TunnelHandler(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            responses = Thread(target=_copy_stream, args=(target, self.request), daemon=True)
            responses.start()
            _copy_stream(self.request, target)
            responses.join()


def _copy_stream(source, destination):
    with suppress(OSError):
        while chunk := source.recv(_BUFFER_BYTES):
            destination.sendall(chunk)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


@contextmanager
def _serve_in_thread(server_class, handler_class, **attributes):
    with server_class(("127.0.0.1", 0), handler_class) as server:
        vars(server).update(attributes, port=server.server_address[1], daemon_threads=True)
        Thread(target=server.serve_forever, args=(_POLL_INTERVAL_S,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_webhook():
    """Yield a server that records `alerts` and `requests`, and answers with `statuses[path]`."""
    attributes = {"alerts": [], "requests": [], "statuses": {}}
    with _serve_in_thread(ThreadingHTTPServer, _WebhookHandler, **attributes) as server:
        server.url = f"http://127.0.0.1:{server.port}/secret"
        yield server


def serve_smtp():
    """Return a context manager of a mail server that records `messages`."""
    return _serve_in_thread(ThreadingTCPServer, _SmtpHandler, messages=[])


def serve_tunnel(target_port):
    """Return a context manager of a server that forwards its `port`, as `ssh -L` does."""
    return _serve_in_thread(ThreadingTCPServer, _TunnelHandler, target_port=target_port)


def list_process_tree(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def list_listening_ports(process):
    """Return the TCP ports on which `process` and its descendants listen."""
    ports = set()
    for member in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            connections = member.net_connections("tcp")
            ports.update(item.laddr.port for item in connections if item.status == "LISTEN")
    return sorted(ports)


def has_sensor_cursor(instance):
    """Return whether the alert sensor has had its first tick, after which it reports runs."""
    states = (s for s in instance.all_instigator_state() if s.instigator_name == "alerts")
    return any(state.instigator_data and state.instigator_data.cursor for state in states)
