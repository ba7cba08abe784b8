"""The sections and keys of a recipe, as pydantic models.

The docstrings of the sections and the descriptions of the keys go into docs/recipe.schema.json,
from where editors show them to users. Run `make schema` after changing them.
"""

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

VERSION = 1  # of the recipe's format


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


def _parse_duration(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _parse_percentage(value: object) -> object:
    """Turns "3%" into 0.03, and leaves any other value to pydantic."""
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return value


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} cannot be the name of an environment variable")
    return name


def _check_inside_checkout(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be a path inside the checkout, from its root")
    return path


def _parse_versions(value: object) -> object:
    """Turns both forms of `driver.versions` into a mapping from each version to its variables."""
    if isinstance(value, list) and all(isinstance(version, str) for version in value):
        if repeated := next((v for i, v in enumerate(value) if v in value[:i]), None):
            raise ValueError(f"{repeated} is listed twice")
        return {version: {} for version in value}
    if isinstance(value, dict):
        return {version: variables or {} for version, variables in value.items()}
    raise ValueError("expected a list of versions, or a mapping from version to variables")


def _parse_packages(value: object) -> object:
    """Splits "jax,jaxlib" into a list, and checks each name, such as `jax` or `jax[cuda]`."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list):
        for name in value:
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w.-]+\])?", str(name)):
                raise ValueError(f"{name!r} is not the name of a package")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _check_version(version: int) -> int:
    if version != VERSION:
        raise ValueError(
            f"this bisector reads version {VERSION} only; a newer one may read {version}"
        )
    return version


# Our loader keeps every scalar as text, but an editor that checks a recipe against the schema sees
# YAML's numbers and booleans. So the schema must accept those too.
_SCALAR = {"type": ["string", "number", "boolean"]}
Scalar = Annotated[str, WithJsonSchema(_SCALAR)]
Script = Annotated[str, Field(min_length=1), WithJsonSchema(_SCALAR)]
Regex = Annotated[str, AfterValidator(_check_regex)]
CheckoutPath = Annotated[str, AfterValidator(_check_inside_checkout)]
Duration = Annotated[float, BeforeValidator(_parse_duration), WithJsonSchema(_SCALAR)]
Fraction = Annotated[
    float, Field(gt=0, lt=1), BeforeValidator(_parse_percentage), WithJsonSchema(_SCALAR)
]
Timeout = Annotated[Duration, Field(gt=0)]
Tolerance = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(_parse_percentage),
    WithJsonSchema(_SCALAR),
]
OutputPaths = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(min_length=1),
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string"]}),
]
Variables = dict[Annotated[str, AfterValidator(_check_variable_name)], Scalar]
Packages = Annotated[
    tuple[str, ...], BeforeValidator(_parse_packages), WithJsonSchema({"type": ["array", "string"]})
]
Versions = Annotated[
    dict[str, Variables],
    BeforeValidator(_parse_versions),
    WithJsonSchema({"type": ["array", "object"]}),
]


def _key(default: object, description: str) -> Any:
    """Declares an optional key, with its default and its description for the schema."""
    return Field(default, description=description)


class Section(BaseModel):
    """The base of every part of a recipe. A section is immutable, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def _at_most_one(self, *keys: str) -> int:
        """Refuses more than one of these keys, and returns how many were given."""
        given = [key for key in keys if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        return len(given)

    def _exactly_one(self, *keys: str) -> Self:
        if not self._at_most_one(*keys):
            raise ValueError(f"give one of {' or '.join(keys)}")
        return self


class Source(Section):
    """Where the driver's source code is, and how to build the driver from it."""

    repo: str = Field(description="The path or URL of the driver's repository.")
    tag: Scalar | None = _key(
        None, "The git tag of a version. Default: the version, with or without a leading v."
    )
    install: Script | None = _key(
        None,
        "A command that builds the driver in a checkout of its repository, and installs it into "
        "$BISECTOR_DRIVER_DIR. For a package, the default is pip.",
    )


class Driver(Section):
    """A versioned dependency from outside the repository, such as a GPU driver or a package."""

    package: Packages = _key((), "One or more Python packages, all installed at the same version.")
    source: Source | None = _key(
        None, "The driver's repository, to search the commits between two versions."
    )
    versions: Versions = _key(
        {}, "The versions, oldest first: a list, or a mapping from each to its variables."
    )
    list: Script | None = _key(
        None, "A command, run on the host, that prints one version on each line, oldest first."
    )
    tags: Regex | None = _key(
        None, "A regular expression. The matching tags of container.image are the versions."
    )
    default: Scalar | None = _key(
        None, "The version to use where the search does not vary it. Default: the newest."
    )
    install: Script | None = _key(
        None, "A command that installs version $BISECTOR_DRIVER into $BISECTOR_DRIVER_DIR."
    )
    verify: Script | None = _key(
        None, "A command that fails if the version in effect is not $BISECTOR_DRIVER."
    )

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self._at_most_one("versions", "list", "tags")
        self._at_most_one("package", "install")
        if self.source and not (self.source.install or self.package):
            raise ValueError("a driver's source needs driver.source.install, or else --package")
        return self


class Ulimit(Section):
    """A resource limit with separate soft and hard values."""

    soft: int
    hard: int


class GpuRequest(Section):
    """A request for GPUs, as in Docker Compose."""

    driver: str = ""
    count: Scalar | None = None
    device_ids: list[Scalar] = []
    capabilities: list[str] = ["gpu"]


class Container(Section):
    """The container in which the steps run. Without this section, they run on the host."""

    image: str | None = _key(None, "A local image, or else one to pull.")
    dockerfile: str | None = _key(
        None, "A Dockerfile, as a path from the recipe. Its folder is the build context."
    )
    args: Variables = _key({}, "The Dockerfile's build arguments.")
    user: Scalar | None = _key(None, "The user who runs the steps. Default: you.")
    entrypoint: bool | None = _key(
        None,
        "Whether to run the image's ENTRYPOINT, so that steps get the variables that it exports. "
        "By default it is used if it goes on to run the command that it is given.",
    )
    gpus: Scalar | list[GpuRequest] | None = _key(
        None, "The GPUs to attach: `all`, a count, `device=0,1`, or a list of requests."
    )
    devices: list[str] = _key([], "The devices to attach: device files, or CDI names.")
    groups: list[Scalar] = _key(
        [], "Groups to add the user to: names, numbers, or device paths that stand for their group."
    )
    mounts: list[str] = _key([], "The paths to mount, each as SOURCE:TARGET or SOURCE:TARGET:ro.")
    network: str | None = None
    ipc: str | None = None
    shm_size: Scalar | None = None
    ulimits: dict[str, int | Ulimit] = {}
    memory: Scalar | None = None

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.args and not self.dockerfile:
            raise ValueError("args needs dockerfile")
        return self._exactly_one("image", "dockerfile")


class Patch(Section):
    """A change to apply before building, such as a fix that old commits need to compile."""

    file: str | None = _key(None, "A patch file, as a path from the recipe.")
    commit: Scalar | None = _key(None, "A commit whose changes are the patch.")
    range: str | None = _key(None, "The commits to patch, as A..B. Default: all.")
    submodule: CheckoutPath | None = _key(
        None, "The submodule that the patch's paths, or its commit, belong to."
    )

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        return self._exactly_one("file", "commit")


class Pin(Section):
    """A dependency whose commit is recorded in files of the repository, and not as a submodule."""

    files: list[CheckoutPath] = Field(
        min_length=1, description="The files that hold the dependency's commit hash."
    )
    repo: str = Field(description="The URL of the dependency's repository.")


class Prebuilt(Section):
    """How to list and fetch builds that exist already, such as CI's artifacts."""

    list: Script = Field(
        description="A command, run on the host, that prints the commits that have an artifact."
    )
    fetch: Script = Field(
        description="A command that fetches the artifact. It runs in place of build.run."
    )


class Build(Section):
    """How to build a point, and when one build may serve several points."""

    run: Script | None = _key(None, "The build command. It runs in the checkout's root.")
    prebuilt: Prebuilt | None = _key(None, "Builds that exist already, such as CI's.")
    timeout: Timeout = 4 * 3600
    incremental: bool | None = _key(
        None,
        "Whether a build may start from the nearest earlier build. By default it does so only "
        "along commits, and only if clean builds then prove the verdict.",
    )
    inputs: list[CheckoutPath] = _key(
        [], "The paths that the build depends on. Commits that agree on them share a build."
    )
    per_driver: bool = _key(True, "Whether each driver version needs a build of its own.")
    confirm: bool = _key(
        True, "Whether to prove each verdict. If false, the likely answer is reported as it is."
    )
    varies: bool | None = _key(
        None,
        "Whether two builds of one commit can behave differently. If true, evidence is counted "
        "per build. If false, bisector leaves out the extra builds that check for this.",
    )

    @property
    def scripts(self) -> str:
        """The text of `run` and `prebuilt.fetch`. It is empty if the project needs no build."""
        return "\n".join(filter(None, (self.run, self.prebuilt.fetch if self.prebuilt else None)))


class Metric(Section):
    """A number to measure in each run, for finding a slowdown instead of a failure."""

    pattern: Regex = Field(
        description="A regular expression whose first group is the number, or one of the words "
        "`duration`, `benchmark` and `memory`."
    )
    better: Literal["lower", "higher"] = "lower"
    min_shift: Fraction = _key(0.03, "The smallest change that matters, such as 0.03 or 3%.")


class Compare(Section):
    """The outputs to compare with those of the older end, and how far they may differ."""

    outputs: OutputPaths = Field(
        description="What to compare: `stdout`, or text, .npy and .npz files, by their paths or "
        "patterns from workdir."
    )
    rtol: Tolerance = _key(
        0, "How far a number may be off, as a fraction of the reference's number."
    )
    atol: Tolerance = _key(0, "How far a number may be off in absolute terms, on top of rtol.")
    ignore: Regex | None = _key(
        None, "A regular expression for the lines that are not to be compared."
    )

    @property
    def files(self) -> list[str]:
        """The paths and patterns among the outputs, which is all of them but `stdout`."""
        return [output for output in self.outputs if output != STDOUT]


class Test(Section):
    """How to run the tests, and what counts as a failure."""

    runner: RunnerName = "command"
    run: Script | None = _key(None, "The test command. The default depends on the runner.")
    workdir: str = _key(".", "The folder in which the tests run, from the checkout's root.")
    ids: list[Scalar] = _key([], "The tests to run if the command line names none. Default: all.")
    timeout: Timeout = _key(1800, "The time limit for each test ID.")
    startup: Duration = _key(0, "Extra time for each test process, such as for imports.")
    isolate: bool = _key(False, "Whether each test ID gets a process of its own.")
    skip_codes: list[int] = _key(
        [125], 'For the command runner: the exit statuses that mean "cannot be tested".'
    )
    fault_codes: list[int] = _key(
        [], "The exit statuses that blame the machine, such as for an unreachable board."
    )
    on_host: bool = _key(False, "Whether to build in the container, but run the tests on the host.")
    repo: str | None = _key(
        None, "A separate repository of tests. It is checked out at $BISECTOR_TESTS_DIR."
    )
    rev: Scalar = _key("HEAD", "The revision of that repository to check out.")
    match: Regex | None = _key(
        None, "A regular expression. Only failures whose output matches it count."
    )
    metric: Metric | None = None
    compare: Compare | None = _key(
        None, "Makes a test fail if its output differs from the older end's."
    )
    collect: list[str] = _key([], "Patterns of files to save with the logs when a test fails.")

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self._at_most_one("metric", "compare")
        return self


class Hooks(Section):
    """Commands that look after the machine. They run on the host, in the recipe's folder."""

    activate_driver: Script | None = _key(
        None,
        "Activates $BISECTOR_DRIVER where a container cannot, as for a kernel module or firmware.",
    )
    reset: Script | None = _key(None, "Runs after a hang or a crash.")
    health: Script | None = _key(
        None, "Runs before and after tests, and fails if the machine is not fit to run them."
    )
    restore: Script | None = _key(None, "Runs when the search ends, however it ends.")

    @property
    def scripts(self) -> str:
        """The text of all hooks."""
        return "\n".join(filter(None, self.model_dump().values()))


class Passes(Section):
    """How to make a compiler list its optimisation passes, and how to turn them off."""

    variable: str | None = _key(
        None, "The variable through which the compiler takes `limit` or `disable`."
    )
    separator: str = _key(
        " ", "The text between that variable's existing value and the added options."
    )
    prefix: str = _key("", "The text to put before each word that is added to that variable.")
    in_build: bool = _key(
        False, "Whether the compiler runs during the build, and not only in the tests."
    )
    list_env: Variables = _key({}, "The variables that make the compiler print its passes.")
    pattern: Regex = Field(
        description="A regular expression for a printed line with a pass. It must have a group "
        "`name`, and may have the groups `number` and `function`."
    )
    limit: str | None = _key(None, "The options that run only the first {limit} passes.")
    disable: str | None = _key(
        None,
        "The options that turn passes off. {passes} stands for all their names. With {pass}, the "
        "options are repeated for each pass.",
    )
    between_passes: str = _key(",", "The text between two names in {passes}.")
    required: Regex | None = _key(
        None, "A regular expression for the passes that must never be turned off."
    )
    workarounds: dict[Regex, list[str]] = _key(
        {}, "Options to try as workarounds, by a regular expression for the pass that was found."
    )

    @model_validator(mode="after")
    def _check_options_and_pattern(self) -> Self:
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

    version: Annotated[int, AfterValidator(_check_version)] = VERSION
    repo: str | None = _key(
        None, "The repository, as a path from the recipe or a URL. Default: the current folder's."
    )
    folder: str | None = _key(None, "A folder of plain files with no history, in place of repo.")
    driver: Driver = Field(default_factory=Driver)
    container: Container | None = None
    env: Variables = _key({}, "The variables to set for every step.")
    overlay: list[str] = _key(
        [], "Files to copy into every point's checkout: PATH from the working tree, or REV:PATH."
    )
    patches: list[Patch] = []
    pins: list[Pin] = []
    slots: list[Variables] = _key(
        [], "Sets of variables, such as one for each GPU. Each slot runs one test at a time."
    )
    build: Build = Field(default_factory=Build)
    test: Test = Field(default_factory=Test)
    hooks: Hooks = Field(default_factory=Hooks)
    passes: Passes | None = _key(None, "A description of your own compiler, for `bisector passes`.")

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self._at_most_one("repo", "folder")
        if self.driver.tags and not (self.container and self.container.image):
            raise ValueError("driver.tags needs container.image")
        return self

    @property
    def commands(self) -> str:
        """The text of all commands that install, build and test a point. Hooks are not included."""
        driver = self.driver
        from_source = driver.source.install if driver.source else None
        steps = driver.install, from_source, driver.verify, self.build.scripts, self.test.run
        return "\n".join(filter(None, steps))

    @property
    def other_commands(self) -> str:
        """The text of the commands that `commands` leaves out: the hooks, and those that list."""
        prebuilt = self.build.prebuilt
        listings = self.driver.list, prebuilt.list if prebuilt else None
        return "\n".join(filter(None, [self.hooks.scripts, *listings]))

    @property
    def needs_device(self) -> bool:
        """Whether the recipe gives the tests a device: through slots, GPUs or device files."""
        container = self.container
        return bool(self.slots or (container and (container.devices or container.gpus)))

    def changed(self, **sections: Any) -> Self:
        """Returns a validated copy with some keys replaced. A dict is merged into its section.

        For example, `recipe.changed(test={"run": "./test.sh"})` keeps the other keys of `test`.
        """
        # A key that was given must still count as given in the copy, even if its value equals the
        # default. For example, Bazel is passed a timeout only if the user has set one.
        data = self.model_dump(exclude_unset=True)
        for name, value in sections.items():
            data[name] = {**data.get(name, {}), **value} if isinstance(value, dict) else value
        return self.model_validate(data)
