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
IDENTITY = "a-refresh-token"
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
            self.reply(200, token=token(scopes))

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            wanted = {"grant_type": "refresh_token", "refresh_token": IDENTITY, "service": "test"}
            if "client_id" in form and all(form.get(key) == [wanted[key]] for key in wanted):
                self.reply(200, access_token=token(form["scope"]))
            else:
                self.reply(400, error="invalid_grant")

        def reply(self, status, **fields):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(fields).encode())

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


def log_in(address, **entry):
    config = Path(os.environ["DOCKER_CONFIG"], "config.json")
    config.parent.mkdir(exist_ok=True)
    config.write_text(json.dumps({"auths": {address: entry}}))


@pytest.mark.parametrize(
    ("auth", "login", "knows"),
    [
        (basic, {"auth": LOGIN}, ["link", "last"]),
        (bearer, {"auth": LOGIN}, []),
        (bearer, {"identitytoken": IDENTITY}, ["last"]),
    ],
)
def test_tags_behind_authentication(
    repo, bisector, engine, busybox, tmp_path, stack, monkeypatch, auth, login, knows
):
    with servers.registry(tmp_path) as address:
        publish(engine, busybox, address, [f"1.{n}-py3" for n in range(1, 251)] + ["latest"])
    guarded, pages = stack.enter_context(servers.registry(tmp_path, auth(tmp_path, stack))), []
    address = stack.enter_context(servers.paging(guarded, pages, knows))
    repo.commit()
    repo.recipe(
        driver={"tags": r"^\d+\.\d+$"},
        container={"image": f"{address}/team/ci:${{BISECTOR_DRIVER}}-py3", "network": "none"},
        test={"run": "[ ${BISECTOR_DRIVER#1.} -lt 100 ]"},
    )
    (tmp_path / "netrc").write_text("default login anonymous password guest")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for entry in ({}, {"identitytoken": "expired"}):
        log_in(address, **entry)
        refused = bisector("drivers", "1.1", "1.250", "--dry-run")
        assert refused.status == 2
        assert f"docker login {address}" in refused.err

    log_in(address, **login)
    assert bisector("drivers", "1.1", "1.250", "--dry-run").report["points"] == 250
    assert len(pages) == 3

    done = bisector("drivers", "1.98", "1.101")
    assert done.culprit == "1.100"
    assert done.only["environment"]["image"].startswith(f"{address}/team/ci@sha256:")
    stored = (file for file in (tmp_path / "home").rglob("*") if file.is_file())
    for written in (done.out, *(file.read_text(errors="replace") for file in stored)):
        assert PASSWORD not in written
        assert LOGIN not in written
        assert IDENTITY not in written


def test_candidates_lie_inside_the_range(repo, bisector, engine, busybox, tmp_path):
    """With `seed`, the tags fill exactly one page."""
    tags = ["1.0.0", "1.1.0rc1", "1.1.0rc2", "1.1.0", "1.1.0.post1"]
    repo.commit()
    with servers.registry(tmp_path) as address:
        publish(engine, busybox, address, [*tags, *(f"0.{n}" for n in range(94))])
        repo.recipe(
            driver={"tags": r"^\d"},
            container={"image": f"{address}/team/ci:${{BISECTOR_DRIVER}}", "network": "none"},
            test={"run": "case $BISECTOR_DRIVER in 1.0.0|*rc1) ;; *) exit 1; esac"},
        )
        assert bisector("drivers", "1.0.0", "1.1.0").culprit == "1.1.0rc2"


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
