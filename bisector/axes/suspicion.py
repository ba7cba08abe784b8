"""Estimates how likely each commit is to be the culprit, before any of them is built.

The estimate is a mixture of a few simple guesses, each a distribution over the commits. Suppose
that test_softmax in test_softmax.py fails. A commit that changes softmax.cu gains from two guesses:
the file is named like the test's, and it shares the rare word "softmax" with the test. A guess that
fits no commit gives its share to the others.

Words are matched as in text retrieval (Locus: Wen et al., ASE 2016): the fewer commits have a word,
the more it counts. That needs no instrumented run, and so works alike in every language.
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
_EVEN_SHARE = 0.08  # all commits alike, so that none is out of reach
_SIZE_SHARE = 0.17  # commits that change many lines of source
_FILES_SHARE = 0.20  # commits that change a file that the failure names, or one named like the test
_TEST_FILE_SHARE = 0.20  # commits that change the test's own file
_WORDS_SHARE = 0.35  # commits that share rare words with the test and its failure

_SHARPNESS = 3  # the power of a word score, so that the best matches far outweigh middling ones
_LINES_IF_UNKNOWN = 10  # assumed for a changed file whose lines were not counted

_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_FILE = re.compile(r"[\w+-]+\.[A-Za-z]\w*")
_TEST_AFFIX = re.compile(r"^(unit)?tests?_?|_?(unit)?tests?$")


class Clues(NamedTuple):
    """What is known about a failing test, to match commits against."""

    test: str  # its ID
    text: TestText  # its files and its source
    failure: str  # what it printed when it failed


class Suspicion:
    """An index of the commits' diffs, which is built once and weighs the commits for any test."""

    def __init__(self, diffs: Mapping[str, Diff]) -> None:
        self._diffs = diffs
        self._sizes: dict[str, float] = {}  # by commit: the logarithm of its changed source lines
        self._term_counts: dict[str, int] = {}  # by commit: how many different terms it has
        self._prominence: dict[str, dict[str, int]] = defaultdict(dict)  # by term, then by commit
        for commit, diff in diffs.items():
            if sources := diff.sources:
                self._sizes[commit] = log1p(_changed_lines(diff, sources))
                # A term in the subject, a path or a function's name counts double.
                prominent = IDENTIFIER.findall(" ".join([diff.subject, *sources, *diff.functions]))
                terms = dict.fromkeys(_terms(diff.names), 1) | dict.fromkeys(_terms(prominent), 2)
                self._term_counts[commit] = len(terms)
                for term, prominence in terms.items():
                    self._prominence[term][commit] = prominence

    def weights(self, clues: Clues) -> dict[str, float]:
        """Returns each commit's chance of being the culprit. The chances sum to 1."""
        return mixture(
            (_EVEN_SHARE, dict.fromkeys(self._diffs, 1.0)),
            (_SIZE_SHARE, self._sizes),
            (_FILES_SHARE, self._by_files(clues)),
            (_TEST_FILE_SHARE, self._by_test_file(clues.text.files)),
            (_WORDS_SHARE, self._by_words(clues)),
        )

    def _by_files(self, clues: Clues) -> dict[str, float]:
        """Weighs commits by their changes to files named like those of the test or the failure."""
        stems = {_stem(file) for file in (*_FILE.findall(clues.failure), *clues.text.files)}
        weights = {}
        for commit, diff in self._diffs.items():
            if paths := [path for path in diff.sources if _stem(path) in stems]:
                weights[commit] = log1p(_changed_lines(diff, paths))
        return weights

    def _by_test_file(self, files: Collection[str]) -> dict[str, float]:
        """Weighs the commits that change one of the test's own files by their size."""
        return {
            commit: self._sizes.get(commit, 1.0)
            for commit, diff in self._diffs.items()
            if any(file in diff.paths for file in files)
        }

    def _by_words(self, clues: Clues) -> dict[str, float]:
        """Weighs commits by the rare words that they share with the test and its failure."""
        query: Counter[str] = Counter()
        for text, emphasis in ((clues.test, 2), (clues.text.body, 1), (clues.failure, 1)):
            query.update(dict.fromkeys(_terms(IDENTIFIER.findall(text)), emphasis))
        scores: dict[str, float] = defaultdict(float)
        for term in sorted(query.keys() & self._prominence.keys()):
            rarity = log(len(self._term_counts) / len(self._prominence[term]))
            for commit, prominence in self._prominence[term].items():
                scores[commit] += query[term] * prominence * rarity**2
        # A large commit shares words with anything, so its score is scaled down.
        return {
            commit: (score / (self._term_counts[commit] + 50) ** 0.33) ** _SHARPNESS
            for commit, score in scores.items()
        }


def mixture(*guesses: tuple[float, Mapping[str, float]]) -> dict[str, float]:
    """Combines (share, weights by commit) pairs into weights that sum to 1.

    A guess whose weights are empty or all zero is left out.
    """
    with_totals = [(share, weights, sum(weights.values())) for share, weights in guesses]
    usable = [(share, weights, total) for share, weights, total in with_totals if total]
    all_shares = sum(share for share, _, _ in usable)
    mixed: dict[str, float] = defaultdict(float)
    for share, weights, total in usable:
        for commit, weight in weights.items():
            mixed[commit] += share / all_shares * weight / total
    return dict(mixed)


def _changed_lines(diff: Diff, paths: Iterable[str]) -> int:
    return sum(diff.lines.get(path, _LINES_IF_UNKNOWN) for path in paths)


def _terms(identifiers: Iterable[str]) -> set[str]:
    return {term for identifier in identifiers for term in _terms_of(identifier)}


@cache
def _terms_of(identifier: str) -> tuple[str, ...]:
    """Returns an identifier's words, and each pair of neighbouring words.

    Both ProductIndexTests and product_index give `product`, `index` and `product index`.
    """
    words = [word.lower().removesuffix("s") for word in _WORD.findall(identifier)]
    words = [word for word in words if word != "test"]
    return *words, *map(" ".join, pairwise(words))


def _stem(path: str) -> str:
    """Returns `softmax` for each of test_softmax.py, SoftmaxTest.cpp and softmax.cu."""
    return _TEST_AFFIX.sub("", posixpath.basename(path).partition(".")[0].lower())
