"""How likely each commit is to be the culprit, before any of them is built.

The weight is a mixture of a few simple guesses, each a distribution over the commits. A guess that
fits no commit gives its share to the others. Words are matched as in text retrieval (Locus: Wen et
al., ASE 2016): one counts for more the fewer commits have it. That needs no instrumented run, and
so works alike in every language.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import pairwise
from math import log, log1p
from typing import NamedTuple

from bisector.sources.diffs import IDENTIFIER, Diff
from bisector.sources.test_text import TestText

# The shares of the guesses. Round numbers, checked on the real regressions of docs/benchmarks.md.
_EVEN = 0.08  # so that no commit is out of reach
_SIZE = 0.17  # more changed lines of source, more risk
_FILES = 0.20  # it changes a file that the failure names, or that is called like the test's
_TEST_TOO = 0.20  # it changes the test's own file
_WORDS = 0.35  # its lines, functions, paths and subject share rare words with the test and failure
_SHARPNESS = 3  # the best matches are worth far more than middling ones

_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_FILE = re.compile(r"[\w+-]+\.[A-Za-z]\w*")
_TEST_AFFIX = re.compile(r"^(unit)?tests?_?|_?(unit)?tests?$")
_LINES_IF_UNKNOWN = 10  # of a file


class Clues(NamedTuple):
    test: str
    text: TestText
    failure: str


class Suspicion:
    """Indexes the commits once, and weighs them for any test."""

    def __init__(self, diffs: Mapping[str, Diff]) -> None:
        self._diffs = diffs
        self._sizes: dict[str, float] = {}
        self._lengths: dict[str, int] = {}
        self._having: dict[str, dict[str, int]] = defaultdict(dict)  # by term: how prominently
        for commit, diff in diffs.items():
            if sources := diff.sources:
                self._sizes[commit] = log1p(_lines(diff, sources))
                prominent = IDENTIFIER.findall(" ".join([diff.subject, *sources, *diff.functions]))
                terms = dict.fromkeys(_terms(diff.names), 1) | dict.fromkeys(_terms(prominent), 2)
                self._lengths[commit] = len(terms)
                for term, prominence in terms.items():
                    self._having[term][commit] = prominence

    def weights(self, clues: Clues) -> dict[str, float]:
        """They sum to 1."""
        return mixture(
            (_EVEN, dict.fromkeys(self._diffs, 1.0)),
            (_SIZE, self._sizes),
            (_FILES, self._by_files(clues)),
            (_TEST_TOO, self._by_test_file(clues.text.files)),
            (_WORDS, self._by_words(clues)),
        )

    def _by_files(self, clues: Clues) -> dict[str, float]:
        stems = {_stem(file) for file in (*_FILE.findall(clues.failure), *clues.text.files)}
        named = {
            commit: [path for path in diff.sources if _stem(path) in stems]
            for commit, diff in self._diffs.items()
        }
        return {c: log1p(_lines(self._diffs[c], paths)) for c, paths in named.items() if paths}

    def _by_test_file(self, files: Collection[str]) -> dict[str, float]:
        changing = (c for c, diff in self._diffs.items() if any(f in diff.paths for f in files))
        return {commit: self._sizes.get(commit, 1.0) for commit in changing}

    def _by_words(self, clues: Clues) -> dict[str, float]:
        query: Counter[str] = Counter()
        for text, stress in ((clues.test, 2), (clues.text.body, 1), (clues.failure, 1)):
            query.update(dict.fromkeys(_terms(IDENTIFIER.findall(text)), stress))
        scores: dict[str, float] = defaultdict(float)
        for term in sorted(query.keys() & self._having.keys()):
            rarity = log(len(self._lengths) / len(self._having[term]))
            for commit, prominence in self._having[term].items():
                scores[commit] += query[term] * prominence * rarity**2
        # A large commit shares words with anything.
        return {
            commit: (score / (self._lengths[commit] + 50) ** 0.33) ** _SHARPNESS
            for commit, score in scores.items()
        }


def mixture(*guesses: tuple[float, Mapping[str, float]]) -> dict[str, float]:
    """Of (share, weights) pairs."""
    totals = [(share, weights, sum(weights.values())) for share, weights in guesses]
    shares = sum(share for share, _, total in totals if total)
    mixed: dict[str, float] = defaultdict(float)
    for share, weights, total in totals:
        for commit, weight in weights.items() if total else ():
            mixed[commit] += share / shares * weight / total
    return dict(mixed)


def _lines(diff: Diff, paths: Iterable[str]) -> int:
    return sum(diff.lines.get(path, _LINES_IF_UNKNOWN) for path in paths)


def _terms(identifiers: Iterable[str]) -> set[str]:
    return {term for identifier in identifiers for term in _spellings(identifier)}


@cache
def _spellings(identifier: str) -> tuple[str, ...]:
    """ProductIndexTests and product_index share `product`, `index` and `product index`."""
    words = [word.lower().removesuffix("s") for word in _WORD.findall(identifier)]
    words = [word for word in words if word != "test"]
    return *words, *map(" ".join, pairwise(words))


def _stem(path: str) -> str:
    """test_softmax.py, SoftmaxTest.cpp and softmax.cu have the same."""
    return _TEST_AFFIX.sub("", posixpath.basename(path).partition(".")[0].lower())
