"""Draws a history, a culprit and up to three troubles from a seed, and writes the history to git.

Each commit sets a few files, and a file that starts with 1 is in effect:

    bug        the failure that the newer end has      earlier    the same failure, since mended
    other      another failure, which comes and goes   skipped    the test is skipped
    broken     the commit does not build               neighbour  another test of the batch fails
"""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

TROUBLES = (
    *("another failure", "an earlier break", "flakiness", "corrupt builds", "varying builds"),
    *("leftover state", "drift", "a skip", "an interruption"),
)
FILES = "bug", "earlier", "other", "skipped", "broken", "neighbour"


@dataclass
class Commit:
    parents: list[int]
    changes: dict[str, str] = field(default_factory=dict)


class World:
    """Commits are known by their numbers, which are in topological order."""

    def __init__(self, seed: int) -> None:
        self.random = random = Random(seed)
        self.troubles = set(random.sample(TROUBLES, random.randint(0, 3)))
        self.machines = random.choice([1, 1, 2, 3])
        self.build_cost = random.choice([1, 20, 100])  # in runs
        self.has_neighbour = random.random() < 0.3 and "drift" not in self.troubles
        self.rates = (0.0, 1.0)  # at which the test fails without the bug, and with it
        if "flakiness" in self.troubles:
            self.rates = random.choice([(0, 0.07), (0, 0.3), (0, 0.3), (0, 0.7), (0.1, 0.6)])
        # What a build that is changed in place does: it is as new, keeps its luck, or stays stale.
        self.in_place = random.choice(["new", "new", "lucky", "stale"])
        while not self._draw_history():
            pass

    def files(self, number: int, reverted: tuple[int, ...] = ()) -> dict[str, str]:
        files = dict.fromkeys(FILES, "0")
        for each in sorted(self._ancestors[number]):
            files |= self.commits[each].changes
        for commit in (self.commits[each] for each in reverted):
            before = self.files(commit.parents[0])
            files |= {name: before.get(name, "") for name in commit.changes}
        return files

    def in_effect(self, number: int, reverted: tuple[int, ...] = ()) -> set[str]:
        files = self.files(number, reverted)
        return {name for name in FILES if files[name].startswith("1")}

    def write(self, folder: Path) -> list[str]:
        """Returns the hashes, by number."""
        stream = []
        for number, commit in enumerate(self.commits):
            stream += ["commit refs/heads/main", f"mark :{number + 1}"]
            stream += [f"committer A <a@example.com> {1700000000 + number} +0000", "data <<."]
            stream += [f"Commit {number}", "."]
            kinds = ["from", "merge"]
            stream += [f"{k} :{p + 1}" for k, p in zip(kinds, commit.parents, strict=False)]
            for name, content in self.files(number).items():
                stream += [f"M 644 inline {name}", "data <<.", content, "."]
        subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
        marks = folder / ".git/marks"
        command = ["git", "fast-import", "--quiet", f"--export-marks={marks}"]
        subprocess.run(command, cwd=folder, input="\n".join(stream) + "\n", text=True, check=True)
        subprocess.run(["git", "reset", "-q", "--hard"], cwd=folder, check=True)
        rows = sorted((int(mark[1:]), name) for mark, name in map(str.split, marks.open()))
        return [name for _, name in rows]

    def _draw_history(self) -> bool:
        """False if it has no one right answer."""
        random = self.random
        self.commits, main = [Commit([])], [0]
        for _ in range(random.randint(8, 60)):
            parents = [main[-1]]
            if random.random() < 0.06:
                tip = random.choice(main[-6:])
                for _ in range(random.randint(1, 8)):
                    tip = self._add([tip])
                parents.append(tip)
            main.append(self._add(parents))
        self._ancestors: list[set[int]] = []
        for number, commit in enumerate(self.commits):
            self._ancestors.append({number}.union(*(self._ancestors[p] for p in commit.parents)))

        plain = [number for number, commit in enumerate(self.commits) if len(commit.parents) == 1]
        line = [number for number in main if number in plain]
        self.culprit = random.choice(plain)
        self.commits[self.culprit].changes["bug"] = "1"
        later = [n for n in line if self.culprit in self._ancestors[n] and n != self.culprit]
        if later and random.random() < 0.3:  # so that a revert conflicts
            self.commits[random.choice(later)].changes["bug"] = "1, reworded"
        if self.has_neighbour:
            self.commits[random.choice(plain)].changes["neighbour"] = "1"
        wanted = {
            "earlier": "an earlier break" in self.troubles,
            "other": "another failure" in self.troubles,
            "skipped": "a skip" in self.troubles,
            "broken": random.random() < 0.3,
        }
        if not all(self._add_spell(name, line) for name in wanted if wanted[name]):
            return False
        merges = [n for n in main if self.culprit in self._ancestors[n]][:1]
        before = [self.commits[each].parents[0] for each in (self.culprit, *merges)]
        others = {"earlier", "other"}
        return all(others.isdisjoint(self.in_effect(n)) for n in (*before, self.culprit))

    def _add(self, parents: list[int]) -> int:
        number, is_empty = len(self.commits), self.random.random() < 0.1
        changes = {} if is_empty or len(parents) > 1 else {f"file-{number}": "text"}
        self.commits.append(Commit(parents, changes))
        return number

    def _add_spell(self, name: str, line: list[int]) -> bool:
        """It begins and ends on the main line, and may begin at the older end."""
        random = self.random
        places = [number for number in line if name != "earlier" or number < self.culprit]
        if len(places) < 2:
            return False
        first = random.randrange(len(places) - 1)
        longest = len(places) // (6 if name in ("broken", "skipped") else 2)
        last = min(first + random.randint(1, max(1, longest)), len(places) - 1)
        start = 0 if name == "other" and random.random() < 0.25 else places[first]
        self.commits[start].changes[name] = "1"
        self.commits[places[last]].changes[name] = random.choice(["0", "0, mended"])
        return True
