"""`bisector demo`: a small project with two planted bugs. It needs only git and a shell."""

import tempfile
from pathlib import Path

from bisector.sources.repository import git

COMMITS = 40
GOOD_TAG = "v1"
OLD_DRIVER = "821.35"
NEW_DRIVER = "914.27"

_CULPRIT = 27  # the number of the commit that breaks softmax
_CULPRITS_SUBJECT = "Guard softmax against division by zero"
_DOES_NOT_BUILD = range(19, 22)  # the commits with a syntax error
_RECIPE = """\
version: 1
driver:
  versions: [803.29, 821.35, 821.36, 881.12, 881.19, 914.20, 914.27]
  # Stands in for a download: versions before 914 round int8 products wrongly.
  install: |
    case "$BISECTOR_DRIVER" in 8*) error=1 ;; *) error=0 ;; esac
    echo "int8_error=$error" > "$BISECTOR_DRIVER_DIR/runtime.sh"
build:
  run: sh -n kernels.sh && cat "$BISECTOR_DRIVER_DIR/runtime.sh" kernels.sh > library.sh
test:
  run: sh test.sh "$BISECTOR_TEST"
"""
_KERNELS = """\
# revision {number}
softmax() {{ echo $(($1 * 100 / ($1 + $2{bug}))); }}
dot_int8() {{ echo $(($1 * $2 + int8_error)); }}
{syntax_error}
"""
_TEST = """\
. ./library.sh
case "$1" in
  softmax) expected=75 actual=$(softmax 3 1) ;;
  dot_int8) expected=42 actual=$(dot_int8 6 7) ;;
  *) exit 125 ;;
esac
[ "$actual" = "$expected" ] || { echo "$1: expected $expected, got $actual"; exit 1; }
"""


def create_project() -> Path:
    """Creates the project's repository in a temporary folder, and returns that folder."""
    folder = Path(tempfile.mkdtemp(prefix="bisector-demo-"))
    identity = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in (("NAME", "bisector demo"), ("EMAIL", "demo@example.com"))
    }
    git(folder, "init", "-q")
    (folder / "bisector.yaml").write_text(_RECIPE)
    (folder / "test.sh").write_text(_TEST)
    for number in range(COMMITS + 1):
        bug = " + 1" if number >= _CULPRIT else ""
        syntax_error = "fi" if number in _DOES_NOT_BUILD else ""
        kernels = _KERNELS.format(number=number, bug=bug, syntax_error=syntax_error)
        (folder / "kernels.sh").write_text(kernels)
        subject = _CULPRITS_SUBJECT if number == _CULPRIT else f"Tidy the kernels, part {number}"
        git(folder, "add", "-A")
        git(folder, "commit", "-q", "--no-gpg-sign", "-m", subject, env=identity)
        if number == 0:
            git(folder, "update-ref", f"refs/tags/{GOOD_TAG}", "HEAD")
    return folder
