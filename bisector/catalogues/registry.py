"""Lists the tags of a container image, by asking its registry through the OCI distribution API."""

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

PAGE_SIZE = 100  # the number of tags to ask for in one request
_TIMEOUT = 60  # seconds, for each request
_DOCKER_HUB_API = "registry-1.docker.io"


def list_tags(image: str) -> list[str]:
    """Returns all tags of an image such as `registry.example/ci`. Network faults are retried."""
    with waiting(f"the registry to list the tags of {image}"):
        return faults.retry_on_fault(lambda: _Registry(image).tags())


class _Registry:
    """An HTTP session with one image's registry. It uses the credentials of `docker login`."""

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
        """Fetches every page of tags, and returns each tag once, in the registry's order."""
        try:
            with self._session:
                response = self._first_page()
                tags: dict[str, None] = {}
                asked: set[str] = set()
                while True:
                    page = response.json().get("tags") or []
                    tags |= dict.fromkeys(page)
                    next_url = _next_page_url(response, page, asked)
                    if not next_url or next_url in asked:
                        return list(tags)
                    asked.add(next_url)
                    response = self._get(next_url)
        except requests.RequestException as error:
            raise Fault(f"cannot list the tags of {self._image}: {error}") from error

    def _first_page(self) -> requests.Response:
        try:
            return self._get(self._url)
        except requests.exceptions.SSLError:
            # Like Docker, we allow plain HTTP for a registry on this machine, and for no other.
            if not re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(self._url).hostname or ""):
                raise
            return self._get(self._url.replace("https:", "http:", 1))

    def _get(self, url: str) -> requests.Response:
        """Fetches a URL. If the registry asks for a login, logs in and tries once more."""
        response = self._session.get(url, timeout=_TIMEOUT)
        if response.status_code == requests.codes.unauthorized:  # also when a token has expired
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = self._session.get(url, timeout=_TIMEOUT)
        return self._require_success(response)

    def _log_in(self, challenge: str) -> None:
        """Authenticates the session in the way that a WWW-Authenticate header asks for.

        `Bearer realm="https://auth.example/token",service="registry"` means that a token must be
        fetched from that realm. Any other challenge is answered with the user name and password.
        """
        scheme, _, parameters = challenge.partition(" ")
        stored = self._credentials()
        login = (stored["username"], stored["password"]) if stored.get("password") else None
        if scheme.lower() != "bearer":
            self._session.auth = login
            return
        query = {"scope": self._scope, **parse_dict_header(parameters)}
        realm = query.pop("realm", None) or ""
        query.pop("error", None)
        if token := stored.get("identitytoken"):
            oauth = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "bisector"}
            reply = requests.post(realm, query | oauth, timeout=_TIMEOUT)
            if reply.status_code == requests.codes.bad_request:  # how OAuth rejects expired tokens
                raise self._no_access()
        else:
            reply = requests.get(realm, params=query, auth=login, timeout=_TIMEOUT)
        grant = self._require_success(reply).json()
        self._session.auth = _BearerAuth(grant.get("token") or grant.get("access_token"))

    def _credentials(self) -> dict[str, str]:
        """Returns what `docker login` has stored for this registry, with keys in lower case."""
        try:
            stored = auth.load_config().resolve_authconfig(self._host) or {}
        except DockerException as error:
            raise UsageError(f"cannot read your Docker credentials: {error}") from error
        return {name.lower(): value for name, value in stored.items()}

    def _no_access(self) -> UsageError:
        return UsageError(
            f"no access to the tags of {self._image}; run `docker login {self._host}`"
        )

    def _require_success(self, response: requests.Response) -> requests.Response:
        if response.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
            raise self._no_access()
        if response.status_code == requests.codes.not_found:
            raise UsageError(f"the registry has no repository {self._image}")
        response.raise_for_status()
        return response


@dataclass
class _BearerAuth(AuthBase):
    """Sends a bearer token. As a plain header, it would be overridden by an entry in ~/.netrc."""

    token: str = field(repr=False)

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request


def _next_page_url(response: requests.Response, page: list[str], asked: set[str]) -> str | None:
    """Returns the URL of the next page of tags, or None after the last page.

    `page` holds the tags of this response, and `asked` holds the URLs that were followed so far.
    """
    if "next" in response.links:
        # Ignore the link's host, so that the credentials go to no other server.
        link = urlsplit(response.links["next"]["url"])
        return urljoin(response.url, f"{link.path}?{link.query}")
    if len(page) != PAGE_SIZE:
        return None
    # Some registries send a full page without a link, so ask for what follows its last tag.
    url = urljoin(response.url, f"?{urlencode({'n': PAGE_SIZE, 'last': page[-1]})}")
    if url in asked:  # this registry ignores `last`, so ask for all tags at once
        return url.partition("?")[0]
    return url
