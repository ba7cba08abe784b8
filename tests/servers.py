"""Servers that tests start for themselves, on loopback or on a socket of their own."""

import json
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import docker
import requests
import yaml
from support import free_port, wait_for


@contextmanager
def short_folder():
    """A socket's path may have only about a hundred characters."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def running(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **quiet | options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def web_server(handler):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


def file_server(folder):
    return web_server(partial(SimpleHTTPRequestHandler, directory=folder))


def connect(address):
    def client():
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(address, timeout=120)

    return wait_for(client)


def dockerd(folder):
    # After a kill, this file would make it wait for the containerd that died with it.
    (folder / "exec/containerd/containerd.pid").unlink(missing_ok=True)
    return running(
        *("dockerd", "--data-root", folder / "data", "--exec-root", folder / "exec"),
        *("--pidfile", folder / "pid", "--host", f"unix://{folder}/docker.sock"),
        *("--bridge=none", "--iptables=false", "--ip6tables=false"),
        *("--ip-forward=false", "--ip-masq=false", "--shutdown-timeout=1"),
    )


@contextmanager
def registry(folder, auth=None):
    address = f"127.0.0.1:{free_port()}"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": address},
        **({"auth": auth} if auth else {}),
    }
    (folder / "registry.yml").write_text(yaml.safe_dump(config))

    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/v2/", timeout=5).status_code

    with running("docker-registry", "serve", folder / "registry.yml"):
        wait_for(answers)
        yield address


@contextmanager
def paging(registry_address, pages):
    """Debian's registry lists all tags at once. This front cuts its answer into pages."""

    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name: self.headers[name] for name in ("Authorization", "Accept")}
            reply = requests.get(f"http://{registry_address}{self.path}", headers=headers)
            path, _, query = self.path.partition("?")
            body, extra = reply.content, {}
            if reply.ok and path.endswith("/tags/list"):
                asked = dict(parse_qsl(query))
                tags = sorted(tag for tag in reply.json()["tags"] if tag > asked.get("last", ""))
                pages.append(page := tags[: int(asked["n"])])
                body = json.dumps({"tags": page}).encode()
                if page != tags:
                    extra = {"Link": f'<{path}?n={asked["n"]}&last={page[-1]}>; rel="next"'}
            self.send_response(reply.status_code)
            reply.headers.pop("Transfer-Encoding", None)
            for name, value in {**reply.headers, **extra, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with web_server(Front) as url:
        yield url.removeprefix("http://")


class EngineProxy(socketserver.ThreadingUnixStreamServer):
    """Stands in for a machine with accelerators: notes each request for devices, then drops it.

    With `lose_every`, it also cuts off one in so many requests to run a step.
    """

    daemon_threads = True

    def __init__(self, path, engine_address, lose_every=0):
        super().__init__(str(path), _ProxyHandler)
        self.address = f"unix://{path}"
        self.engine_path = engine_address.removeprefix("unix://")
        self.lose_every = lose_every
        self.steps = self.lost = 0
        self.requested = []


class _ProxyHandler(socketserver.StreamRequestHandler):
    def handle(self):
        head = b""
        while (line := self.rfile.readline()) not in (b"\r\n", b""):
            head += line
        length = re.search(rb"(?i)content-length: (\d+)", head)
        body = self.rfile.read(int(length[1])) if length else b""
        if re.match(rb"POST \S+/exec/\w+/start", head):
            self.server.steps += 1
            if self.server.lose_every and self.server.steps % self.server.lose_every == 0:
                self.server.lost += 1
                return
        if re.match(rb"POST \S+/containers/create", head):
            request = json.loads(body)
            self.server.requested.append(dict(request["HostConfig"]))
            # Nor may a test raise its limit on locked memory, as a GPU host lets it.
            request["HostConfig"] |= {"Devices": [], "DeviceRequests": [], "Ulimits": []}
            body = json.dumps(request).encode()
            head = head.replace(length[0], b"Content-Length: %d" % len(body))
        head = head.replace(b"Connection: keep-alive", b"Connection: close")
        with socket.socket(socket.AF_UNIX) as engine, suppress(ConnectionError):
            engine.connect(self.server.engine_path)
            engine.sendall(head + b"\r\n" + body)
            while chunk := engine.recv(65536):
                self.wfile.write(chunk)


@contextmanager
def engine_proxy(monkeypatch, engine_address, **options):
    with (
        short_folder() as folder,
        serving(EngineProxy(folder / "proxy.sock", engine_address, **options)) as proxy,
    ):
        monkeypatch.setenv("DOCKER_HOST", proxy.address)
        yield proxy
