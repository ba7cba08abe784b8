"""Lists the tags of an image, by the OCI distribution API."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlencode, urljoin, urlsplit

import requests
from docker import auth
from docker.errors import DockerException
from requests.auth import AuthBase
from requests.utils import parse_dict_header

from bisector import faults
from bisector.errors import Fault, UsageError
from bisector.progress import waiting

PAGE_SIZE = 100
_TIMEOUT = 60
_DOCKER_HUB_API = "registry-1.docker.io"


def list_tags(image: str) -> list[str]:
    with waiting(f"the registry to list the tags of {image}"):
        return faults.persist(lambda: _Registry(image).tags())


class _Registry:
    """One HTTP session with a registry, which logs in as `docker login` has set up."""

    def __init__(self, image: str) -> None:
        self._image = image
        self._host, repository = auth.resolve_repository_name(image)
        address = self._host
        if self._host == auth.INDEX_NAME:
            address = _DOCKER_HUB_API
            repository = repository if "/" in repository else f"library/{repository}"
        self._scope = f"repository:{repository}:pull"
        self._url = f"https://{address}/v2/{repository}/tags/list?n={PAGE_SIZE}"
        self._session = requests.Session()

    def tags(self) -> list[str]:
        try:
            with self._session:
                response = self._first_page()
                tags: dict[str, None] = {}
                asked: set[str] = set()
                while True:
                    page = response.json().get("tags") or []
                    tags |= dict.fromkeys(page)
                    following = _next_page(response, page, asked)
                    if not following or following in asked:
                        return list(tags)
                    asked.add(following)
                    response = self._get(following)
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
        stored = self._credentials()
        login = (stored["username"], stored["password"]) if stored.get("password") else None
        if scheme.lower() != "bearer":
            self._session.auth = login
            return
        query = {"scope": self._scope, **parse_dict_header(parameters)}
        realm = query.pop("realm", None) or ""
        query.pop("error", None)
        if identity := stored.get("identitytoken"):
            oauth = {"grant_type": "refresh_token", "refresh_token": identity}
            reply = requests.post(
                realm, query | oauth | {"client_id": "bisector"}, timeout=_TIMEOUT
            )
            if reply.status_code == requests.codes.bad_request:  # OAuth's word for an expired one
                raise self._no_access()
        else:
            reply = requests.get(realm, params=query, auth=login, timeout=_TIMEOUT)
        grant = self._checked(reply).json()
        self._session.auth = _Bearer(grant.get("token") or grant.get("access_token"))

    def _credentials(self) -> dict[str, str]:
        try:
            stored = auth.load_config().resolve_authconfig(self._host) or {}
        except DockerException as error:
            raise UsageError(f"cannot read your Docker credentials: {error}") from error
        return {name.lower(): value for name, value in stored.items()}

    def _no_access(self) -> UsageError:
        return UsageError(
            f"no access to the tags of {self._image}; run `docker login {self._host}`"
        )

    def _checked(self, response: requests.Response) -> requests.Response:
        if response.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
            raise self._no_access()
        if response.status_code == requests.codes.not_found:
            raise UsageError(f"the registry has no repository {self._image}")
        response.raise_for_status()
        return response


@dataclass
class _Bearer(AuthBase):
    """As a plain header, it would give way to an entry in ~/.netrc."""

    token: str = field(repr=False)

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request


def _next_page(response: requests.Response, page: list[str], asked: set[str]) -> str | None:
    if "next" in response.links:
        # Only the path is followed, so that credentials stay with this registry.
        link = urlsplit(response.links["next"]["url"])
        return urljoin(response.url, f"{link.path}?{link.query}")
    if len(page) != PAGE_SIZE:
        return None
    # A full page need not come with a link. A registry that ignores `last` is asked for all.
    following = urljoin(response.url, f"?{urlencode({'n': PAGE_SIZE, 'last': page[-1]})}")
    return following.partition("?")[0] if following in asked else following
