"""Lists the tags of an image, by the OCI distribution API."""

import re
from collections.abc import Iterator
from urllib.parse import urljoin, urlsplit

import requests
from docker import auth
from docker.errors import DockerException
from requests.utils import parse_dict_header

from bisector import faults
from bisector.errors import Fault, UsageError
from bisector.progress import waiting

PAGE_SIZE = 100
_TIMEOUT = 60
_DOCKER_HUB_API = "registry-1.docker.io"


def list_tags(image: str) -> list[str]:
    with waiting(f"the registry to list the tags of {image}"):
        return faults.persist(lambda: list(_Registry(image).tags()))


class _Registry:
    """One HTTP session with a registry, which logs in as `docker login` has set up."""

    def __init__(self, image: str) -> None:
        self._image = image
        self._host, repository = auth.resolve_repository_name(image)
        address = self._host
        if self._host == auth.INDEX_NAME:
            address = _DOCKER_HUB_API
            repository = repository if "/" in repository else f"library/{repository}"
        self._url = f"https://{address}/v2/{repository}/tags/list?n={PAGE_SIZE}"
        self._session = requests.Session()

    def tags(self) -> Iterator[str]:
        try:
            with self._session:
                response = self._first_page()
                while True:
                    yield from response.json().get("tags") or []
                    if "next" not in response.links:
                        return
                    following = urlsplit(response.links["next"]["url"])
                    # Only the path is followed, so that credentials stay with this registry.
                    response = self._get(
                        urljoin(response.url, f"{following.path}?{following.query}")
                    )
        except requests.RequestException as error:
            raise Fault(f"cannot list the tags of {self._image}: {error}") from error

    def _first_page(self) -> requests.Response:
        try:
            return self._get(self._url)
        except requests.exceptions.SSLError:
            # As for Docker itself, a registry on loopback may speak plain HTTP.
            if not re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(self._url).hostname or ""):
                raise
            return self._get(self._url.replace("https:", "http:", 1))

    def _get(self, url: str) -> requests.Response:
        response = self._session.get(url, timeout=_TIMEOUT)
        if response.status_code == requests.codes.unauthorized:  # also when a token has expired
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = self._session.get(url, timeout=_TIMEOUT)
        return self._checked(response)

    def _log_in(self, challenge: str) -> None:
        scheme, _, parameters = challenge.partition(" ")
        if scheme.lower() != "bearer":
            self._session.auth = self._credentials()
            return
        query = parse_dict_header(parameters)
        realm = query.pop("realm", None) or ""
        query.pop("error", None)
        reply = requests.get(realm, params=query, auth=self._credentials(), timeout=_TIMEOUT)
        grant = self._checked(reply).json()
        token = grant.get("token") or grant.get("access_token")
        self._session.headers["Authorization"] = f"Bearer {token}"

    def _credentials(self) -> tuple[str, str] | None:
        try:
            stored = auth.load_config().resolve_authconfig(self._host) or {}
        except DockerException as error:
            raise UsageError(f"cannot read your Docker credentials: {error}") from error
        fields = {name.lower(): value for name, value in stored.items()}
        return (fields["username"], fields["password"]) if fields.get("password") else None

    def _checked(self, response: requests.Response) -> requests.Response:
        if response.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
            raise UsageError(
                f"no access to the tags of {self._image}; run `docker login {self._host}`"
            )
        if response.status_code == requests.codes.not_found:
            raise UsageError(f"the registry has no repository {self._image}")
        response.raise_for_status()
        return response
