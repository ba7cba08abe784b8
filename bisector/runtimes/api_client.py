"""Pulls or builds an image through the engine's API, as a process of its own.

The SDK blocks for as long as the engine is silent, and only a process can be stopped at any time.
The engine drops the work when the connection closes.

The argument is a JSON file that holds the request. If the engine reports an error, that is the last
line of the output.
"""

import json
import sys
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.utils import parse_repository_tag

from bisector.errors import Fault
from bisector.runtimes.engine import Engine, engine_faults

NO_ANSWER = 3  # the exit status if the engine cannot be reached


def _events(request: dict[str, Any]) -> Iterable[dict[str, Any]]:
    """Starts the pull or the build, and yields the events that the engine reports."""
    api = Engine().api
    if name := request.get("pull"):
        repository, tag = parse_repository_tag(name)
        # images.pull() would swallow the errors in this stream.
        yield from api.pull(repository, tag or "latest", stream=True, decode=True)
        return
    if "path" not in request:  # with no folder to send, the Dockerfile goes by itself
        request["fileobj"] = BytesIO(Path(request.pop("dockerfile")).read_bytes())
    yield from api.build(**request, rm=True, forcerm=True, decode=True)


def _follow(request: dict[str, Any]) -> str:
    """Prints the engine's progress, and returns its error, or "" if there is none."""
    try:
        for event in _events(request):
            # Moby is dropping `error` and `progress`, and older engines have no details.
            details = event.get("errorDetail") or {}
            if error := details.get("message") or event.get("error"):
                return str(error)
            is_progress_bar = event.get("progressDetail") or event.get("progress")
            if not is_progress_bar:
                print(event.get("stream") or f"{event.get('status', '')}\n", end="", flush=True)
    except APIError as refusal:
        return str(refusal.explanation)
    return ""


def main() -> int:
    try:
        with engine_faults():
            error = _follow(json.loads(Path(sys.argv[1]).read_text()))
    except Fault as fault:
        print(fault)
        return NO_ANSWER
    print(error)
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main())
