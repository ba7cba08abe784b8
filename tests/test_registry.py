"""Driver versions from the tags in a real registry."""

import base64
import json
import os
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
import servers
from support import needs

pytestmark = needs("docker-registry", "htpasswd", "openssl")

PASSWORD = "swordfish"
LOGIN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def basic(folder, stack):
    subprocess.run(["htpasswd", "-cbB", "-C4", folder / "users", "me", PASSWORD], check=True)
    return {"htpasswd": {"realm": "test", "path": str(folder / "users")}}


def bearer(folder, stack):
    """A token service, which signs what the registry then verifies."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True)

    def encode(data):
        raw = data if isinstance(data, bytes) else json.dumps(data).encode()
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    def token(scopes):
        parts = (scope.split(":") for scope in scopes)
        access = [{"type": t, "name": n, "actions": a.split(",")} for t, n, a in parts]
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
        chain = ["".join(certificate.read_text().splitlines()[1:-1])]
        signed = encode({"typ": "JWT", "alg": "RS256", "x5c": chain}) + b"." + encode(claims)
        sign = ["openssl", "dgst", "-sha256", "-sign", key]
        return (signed + b"." + encode(subprocess.check_output(sign, input=signed))).decode()

    class Tokens(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == f"Basic {LOGIN}"
            scopes = parse_qs(urlsplit(self.path).query).get("scope", []) if known else []
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"token": token(scopes)}).encode())

    realm = stack.enter_context(servers.web_server(Tokens))
    trust = {"service": "test", "issuer": "test", "rootcertbundle": str(certificate)}
    return {"token": {"realm": realm, **trust}}


def publish(engine, busybox, address, tags):
    """One image under many tags."""
    name = f"{address}/team/ci"
    engine.images.get(busybox).tag(name, "seed")
    assert "error" not in engine.images.push(name, "seed")
    engine.images.remove(f"{name}:seed")
    url = f"http://{address}/v2/team/ci/manifests"
    manifest = requests.get(f"{url}/seed", headers={"Accept": MANIFEST}).content
    for tag in tags:
        requests.put(
            f"{url}/{tag}", manifest, headers={"Content-Type": MANIFEST}
        ).raise_for_status()


@pytest.mark.parametrize("auth", [basic, bearer])
def test_tags_behind_authentication(repo, bisector, engine, busybox, tmp_path, stack, auth):
    with servers.registry(tmp_path) as address:
        publish(engine, busybox, address, [f"1.{n}-py3" for n in range(1, 251)] + ["latest"])
    guarded, pages = stack.enter_context(servers.registry(tmp_path, auth(tmp_path, stack))), []
    address = stack.enter_context(servers.paging(guarded, pages))
    repo.commit()
    repo.recipe(
        driver={"tags": r"^\d+\.\d+$"},
        container={"image": f"{address}/team/ci:${{BISECTOR_DRIVER}}-py3", "network": "none"},
        test={"run": "[ ${BISECTOR_DRIVER#1.} -lt 100 ]"},
    )
    refused = bisector("drivers", "1.1", "1.250", "--dry-run")
    assert refused.status == 2
    assert f"docker login {address}" in refused.err

    config = Path(os.environ["DOCKER_CONFIG"], "config.json")
    config.parent.mkdir()
    config.write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
    assert bisector("drivers", "1.1", "1.250", "--dry-run").report["points"] == 250
    assert len(pages) == 3

    done = bisector("drivers", "1.98", "1.101")
    assert done.culprit == "1.100"
    assert done.only["environment"]["image"].startswith(f"{address}/team/ci@sha256:")
    stored = (file for file in (tmp_path / "home").rglob("*") if file.is_file())
    for written in (done.out, *(file.read_text(errors="replace") for file in stored)):
        assert PASSWORD not in written
        assert LOGIN not in written


def test_a_version_with_no_image_is_stepped_round(repo, bisector, engine, busybox, tmp_path):
    repo.commit()
    with servers.registry(tmp_path) as address:
        publish(engine, busybox, address, "235")
        repo.recipe(
            driver={"versions": list("12345")},
            container={"image": f"{address}/team/ci:${{BISECTOR_DRIVER}}", "network": "none"},
            test={"run": "[ $BISECTOR_DRIVER -lt 5 ]"},
        )
        done = bisector("drivers", "1", "5")
    assert (done.only["verdict"], done.only["candidates"]) == ("range", ["4", "5"])
    assert "no image" in done.notes
    assert bisector("drivers", "1", "5").status == 3
