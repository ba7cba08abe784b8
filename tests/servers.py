"""Servers that tests start for themselves, on loopback or on a socket of their own."""

import json
import os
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


@contextmanager
def forge(folder, token=None):
    """Serves the repositories in `folder` and their LFS files by HTTP, to those who have `token`.

    Yields its URL, and the Authorization headers of each request so far.
    """
    seen = []

    class Forge(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            seen.append(offered := self.headers.get_all("Authorization", []))
            path, _, query = self.path.partition("?")
            project, is_lfs, rest = path.partition(".git/info/lfs/")
            if token and [header.split()[-1] for header in offered] != [token]:
                refusal = json.dumps({"message": f"refused {offered}"}).encode()
                self.reply(401, refusal, {"WWW-Authenticate": 'Basic realm="forge"'})
            elif not is_lfs:
                self.git(path, query, body)
            elif rest == "objects/batch":
                base = f"http://{self.headers['Host']}{project}.git/info/lfs"
                objects = [
                    each | {"actions": {"download": {"href": f"{base}/{each['oid']}"}}}
                    for each in json.loads(body)["objects"]
                ]
                self.reply(200, json.dumps({"objects": objects}).encode())
            else:
                (file,) = Path(f"{folder}{project}/.git/lfs/objects").rglob(rest)
                self.reply(200, file.read_bytes())

        do_POST = do_GET

        def git(self, path, query, body):
            request = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            }
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=request)
            head, _, content = answer.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
            self.reply(int(headers.pop("Status", "200")[:3]), content, headers)

        def reply(self, status, content, headers=()):
            self.send_response(status)
            usual = {"Content-Type": "application/vnd.git-lfs+json", "Content-Length": len(content)}
            for name, value in (usual | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    with web_server(Forge) as url:
        yield url, seen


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
def paging(registry_address, pages, knows=("link", "last")):
    """Debian's registry lists all tags at once. This front cuts its answer into pages."""

    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name: self.headers[name] for name in ("Authorization", "Accept")}
            url = f"http://{registry_address}{self.path}"
            reply = requests.get(url, headers=headers, auth=lambda request: request)  # no ~/.netrc
            path, _, query = self.path.partition("?")
            body, extra = reply.content, {}
            if reply.ok and path.endswith("/tags/list"):
                asked = dict(parse_qsl(query))
                last = asked.get("last", "") if "last" in knows else ""
                tags = sorted(tag for tag in reply.json()["tags"] if tag > last)
                pages.append(page := tags[: int(asked.get("n", len(tags)))])
                body = json.dumps({"tags": page}).encode()
                if page != tags and "link" in knows:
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
        with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(self.server.engine_path)
            engine.sendall(head + b"\r\n" + body)
            threading.Thread(target=self.pass_on_the_rest, args=[engine], daemon=True).start()
            while chunk := engine.recv(65536):
                self.wfile.write(chunk)
            self.connection.shutdown(socket.SHUT_RDWR)

    def pass_on_the_rest(self, engine):
        """BuildKit's client goes on talking."""
        with suppress(OSError, ValueError):
            while chunk := self.rfile.read1(65536):
                engine.sendall(chunk)


@contextmanager
def engine_proxy(monkeypatch, engine_address, **options):
    with (
        short_folder() as folder,
        serving(EngineProxy(folder / "proxy.sock", engine_address, **options)) as proxy,
    ):
        monkeypatch.setenv("DOCKER_HOST", proxy.address)
        yield proxy
