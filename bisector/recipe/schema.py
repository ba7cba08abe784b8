"""The keys of a recipe. Their descriptions go into the published JSON Schema."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from bisector.model import STDOUT, RunnerName
from bisector.text import parse_duration

VERSION = 1


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


def _duration(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _fraction(value: object) -> object:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} cannot be the name of an environment variable")
    return name


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be a path inside the checkout, from its root")
    return path


def _version_table(value: object) -> object:
    if isinstance(value, list) and all(isinstance(version, str) for version in value):
        if repeated := next((v for i, v in enumerate(value) if v in value[:i]), None):
            raise ValueError(f"{repeated} is listed twice")
        return {version: {} for version in value}
    if isinstance(value, dict):
        return {version: variables or {} for version, variables in value.items()}
    raise ValueError("expected a list of versions, or a mapping from version to variables")


def _package_names(value: object) -> object:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    for name in names if isinstance(names, list) else ():
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w.-]+\])?", str(name)):
            raise ValueError(f"{name!r} is not the name of a package")
    return names


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _supported(version: int) -> int:
    if version != VERSION:
        raise ValueError(
            f"this bisector reads version {VERSION} only; a newer one may read {version}"
        )
    return version


# The loader hands every scalar over as typed, but an editor sees YAML's numbers and booleans.
_SCALAR = {"type": ["string", "number", "boolean"]}
Scalar = Annotated[str, WithJsonSchema(_SCALAR)]
Script = Annotated[str, Field(min_length=1), WithJsonSchema(_SCALAR)]
Regex = Annotated[str, AfterValidator(_regex)]
Inside = Annotated[str, AfterValidator(_inside)]
Duration = Annotated[float, BeforeValidator(_duration), WithJsonSchema(_SCALAR)]
Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_fraction), WithJsonSchema(_SCALAR)]
Timeout = Annotated[Duration, Field(gt=0)]
Tolerance = Annotated[
    float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_fraction), WithJsonSchema(_SCALAR)
]
OutputPaths = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(min_length=1),
    BeforeValidator(_one_or_more),
    WithJsonSchema({"type": ["array", "string"]}),
]
Variables = dict[Annotated[str, AfterValidator(_variable_name)], Scalar]
Packages = Annotated[
    tuple[str, ...], BeforeValidator(_package_names), WithJsonSchema({"type": ["array", "string"]})
]
Versions = Annotated[
    dict[str, Variables],
    BeforeValidator(_version_table),
    WithJsonSchema({"type": ["array", "object"]}),
]


def _key(default: object, description: str) -> Any:
    return Field(default, description=description)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def _at_most_one(self, *keys: str) -> int:
        given = [key for key in keys if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        return len(given)

    def _exactly_one(self, *keys: str) -> Self:
        if not self._at_most_one(*keys):
            raise ValueError(f"give one of {' or '.join(keys)}")
        return self


class Source(Section):
    repo: str
    tag: Scalar | None = _key(None, "A version's commit. Default: its name, with or without a v.")
    install: Script | None = _key(
        None, "Runs in that checkout, and fills $BISECTOR_DRIVER_DIR. Default for a package: pip."
    )


class Driver(Section):
    package: Packages = _key((), "Releases on the Python index, moved together.")
    source: Source | None = _key(None, "Go on from two neighbouring versions into their commits.")
    versions: Versions = _key(
        {}, "Oldest first: a list, or a mapping from each version to its variables."
    )
    list: Script | None = _key(None, "A host command that prints one version a line, oldest first.")
    tags: Regex | None = _key(None, "Take the matching tags of container.image, in natural order.")
    default: Scalar | None = _key(None, "The version that `commits` pins. Default: the newest.")
    install: Script | None = _key(None, "Installs $BISECTOR_DRIVER into $BISECTOR_DRIVER_DIR.")
    verify: Script | None = _key(None, "Fails if another version is in effect.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self._at_most_one("versions", "list", "tags")
        self._at_most_one("package", "install")
        if self.source and not (self.source.install or self.package):
            raise ValueError("source needs its own install, unless the driver is a package")
        return self


class Ulimit(Section):
    soft: int
    hard: int


class GpuRequest(Section):
    driver: str = ""
    count: Scalar | None = None
    device_ids: list[Scalar] = []
    capabilities: list[str] = ["gpu"]


class Container(Section):
    image: str | None = None
    dockerfile: str | None = _key(None, "A path from the recipe. Its folder is the build context.")
    args: Variables = _key({}, "The Dockerfile's build arguments.")
    user: Scalar | None = _key(None, "Default: you.")
    entrypoint: bool | None = _key(
        None,
        "Whether steps get what the image's ENTRYPOINT sets up. Default: if it goes on to them.",
    )
    gpus: Scalar | list[GpuRequest] | None = _key(
        None, "all, a count, device=0,1, or a list of requests."
    )
    devices: list[str] = []
    groups: list[Scalar] = _key([], "Names, numbers, or device paths that stand for their group.")
    mounts: list[str] = _key([], "SOURCE:TARGET, or SOURCE:TARGET:ro.")
    network: str | None = None
    ipc: str | None = None
    shm_size: Scalar | None = None
    ulimits: dict[str, int | Ulimit] = {}
    memory: Scalar | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.args and not self.dockerfile:
            raise ValueError("args needs dockerfile")
        return self._exactly_one("image", "dockerfile")


class Patch(Section):
    file: str | None = _key(None, "A path from the recipe.")
    commit: Scalar | None = None
    range: str | None = _key(None, "A..B: only these commits are patched.")
    submodule: Inside | None = _key(
        None, "The submodule that the patch's paths, or its commit, belong to."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self._exactly_one("file", "commit")


class Pin(Section):
    files: list[Inside] = Field(min_length=1, description="The files that hold its hash.")
    repo: str


class Prebuilt(Section):
    list: Script = Field(description="A host command that prints the commits with an artifact.")
    fetch: Script = Field(description="Takes the place of build.run at those commits.")


class Build(Section):
    run: Script | None = None
    prebuilt: Prebuilt | None = _key(None, "Builds that exist already, such as CI's.")
    timeout: Timeout = 4 * 3600
    incremental: bool | None = _key(
        None,
        "Start from the nearest earlier build. By default, only along commits, and only where "
        "clean builds then prove the verdict.",
    )
    inputs: list[Inside] = _key([], "Commits that agree on these paths share a build.")
    per_driver: bool = _key(True, "false: one build serves every driver.")
    confirm: bool = _key(True, "Prove each verdict. false: give the likely answer as it is.")
    varies: bool | None = _key(
        None,
        "Whether two builds of one commit can differ. true: evidence counts per build. "
        "false: the builds that check for it are left out.",
    )

    @property
    def scripts(self) -> str:
        """Both ways to come by a build. Empty if the checkout is all that there is."""
        return "\n".join(filter(None, (self.run, self.prebuilt.fetch if self.prebuilt else None)))


class Metric(Section):
    pattern: Regex = Field(
        description="A regular expression whose first group is the number, "
        "or one of duration, benchmark and memory."
    )
    better: Literal["lower", "higher"] = "lower"
    min_shift: Fraction = _key(0.03, "The smallest shift that matters: 0.03 or 3%.")


class Compare(Section):
    outputs: OutputPaths = Field(
        description="stdout, and text files, .npy or .npz by their paths or patterns from workdir."
    )
    rtol: Tolerance = _key(0, "How far a number may be off, as a share of the reference's.")
    atol: Tolerance = _key(0, "How far a number may be off besides.")
    ignore: Regex | None = _key(None, "Lines that match are not compared.")

    @property
    def files(self) -> list[str]:
        return [output for output in self.outputs if output != STDOUT]


class Test(Section):
    runner: RunnerName = "command"
    run: Script | None = None
    workdir: str = "."
    ids: list[Scalar] = []
    timeout: Timeout = _key(1800, "For each ID.")
    startup: Duration = _key(0, "Extra time, once for each process.")
    isolate: bool = _key(False, "One process for each ID.")
    skip_codes: list[int] = _key(
        [125], 'For the command runner: exits that mean "cannot be tested".'
    )
    fault_codes: list[int] = _key(
        [], "Exits that blame the machine, such as a board that cannot be reached."
    )
    on_host: bool = _key(False, "Build in the container, but run the tests on the host.")
    repo: str | None = _key(None, "Tests kept elsewhere, checked out at $BISECTOR_TESTS_DIR.")
    rev: Scalar = "HEAD"
    match: Regex | None = _key(None, "Count only failures whose output matches.")
    metric: Metric | None = None
    compare: Compare | None = _key(None, "Fail where an output differs from the older end's.")
    collect: list[str] = _key([], "Files to save with the logs when a test fails.")

    @model_validator(mode="after")
    def _one_judge(self) -> Self:
        self._at_most_one("metric", "compare")
        return self


class Hooks(Section):
    activate_driver: Script | None = _key(
        None, "Switches what no container can: a kernel module, firmware."
    )
    reset: Script | None = _key(None, "Runs after a hang or a crash.")
    health: Script | None = _key(None, "Fails if the machine is sick.")
    restore: Script | None = _key(None, "Runs when the search ends, however it ends.")


class Passes(Section):
    variable: str | None = _key(None, "The variable that takes `limit` or `disable`.")
    separator: str = _key(" ", "Stands between that variable's own value and ours.")
    prefix: str = _key("", "Stands before each word that goes into that variable.")
    in_build: bool = _key(False, "The compiler runs in the build, and not only in the tests.")
    list_env: Variables = _key({}, "With these, the compiler prints its passes.")
    pattern: Regex = Field(
        description="Matches such a line, with a group `name`. It may have `number` and `function`."
    )
    limit: str | None = _key(None, "The options that run only the first {limit} passes.")
    disable: str | None = _key(None, "The options that disable {passes}, or one {pass} each.")
    between_passes: str = _key(",", "Joins the names in {passes}.")
    required: Regex | None = _key(None, "Matches the passes that are never to be disabled.")
    workarounds: dict[Regex, list[str]] = _key({}, "For the passes that match: options to try.")

    @model_validator(mode="after")
    def _has_its_places(self) -> Self:
        self._exactly_one("limit", "disable")
        if "name" not in re.compile(self.pattern).groupindex:
            raise ValueError("pattern needs a group (?P<name>...)")
        if self.limit and "{limit}" not in self.limit:
            raise ValueError("limit needs {limit} in it")
        if self.disable and not re.search(r"\{pass(es)?\}", self.disable):
            raise ValueError("disable needs {passes} or {pass} in it")
        return self


class Recipe(Section):
    """How to build a commit with a driver, and how to run its tests."""

    version: Annotated[int, AfterValidator(_supported)] = VERSION
    repo: str | None = _key(
        None, "A path from the recipe, or a URL. Default: the current directory's repository."
    )
    folder: str | None = _key(None, "Instead of repo: plain files with no history.")
    driver: Driver = Field(default_factory=Driver)
    container: Container | None = None
    env: Variables = {}
    overlay: list[str] = _key([], "Laid over every point: PATH from the working tree, or REV:PATH.")
    patches: list[Patch] = []
    pins: list[Pin] = []
    slots: list[Variables] = _key([], "One test run at a time in each, with these variables.")
    build: Build = Field(default_factory=Build)
    test: Test = Field(default_factory=Test)
    hooks: Hooks = Field(default_factory=Hooks)
    passes: Passes | None = _key(None, "Your own compiler, for `bisector passes`.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._at_most_one("repo", "folder")
        if self.driver.tags and not (self.container and self.container.image):
            raise ValueError("driver.tags needs container.image")
        return self

    @property
    def commands(self) -> str:
        """Of all the steps that a point goes through."""
        driver = self.driver
        from_source = driver.source.install if driver.source else None
        steps = driver.install, from_source, driver.verify, self.build.scripts, self.test.run
        return "\n".join(filter(None, steps))

    @property
    def needs_device(self) -> bool:
        container = self.container
        return bool(self.slots or (container and (container.devices or container.gpus)))

    def changed(self, **sections: Any) -> Self:
        """A validated copy. A mapping is merged into the section of its name."""
        data = self.model_dump(exclude_unset=True)  # a value that was given may equal the default
        for name, value in sections.items():
            data[name] = {**data.get(name, {}), **value} if isinstance(value, dict) else value
        return self.model_validate(data)
