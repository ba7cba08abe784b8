"""Follows a culprit down into the branch that it merged, or the dependency that it moved."""

from collections import defaultdict
from dataclasses import replace

from bisector.workflows.history import History
from bisector.workflows.line import Line, Located
from bisector.workflows.loop import Tests, search_line
from bisector.workflows.session import Session

Results = dict[str, Located]


def trace(
    session: Session, history: History, line: Line, tests: Tests, *, trust_ends: bool = False
) -> Results:
    results = search_line(session, line, tests, trust_ends=trust_ends)
    jumped = {
        t: r
        for t, r in results.items()
        if r.answer.verdict == "found" and r.answer.after <= line.lead
    }
    results |= _descend(session, history, {t: r for t, r in results.items() if t not in jumped})
    if jumped:
        good, base = line.names[:2]
        note = (
            f"Where the two ends part, at {base[:12]}, the test behaves as at the newer end. "
            f"So the change lies on the way from there to {good[:12]}."
        )
        other_way = trace(session, history, history.line(base, good), _signatures(jumped))
        results |= {test: _noted(located, note) for test, located in other_way.items()}
    return results


def _descend(session: Session, history: History, results: Results) -> Results:
    by_culprit: dict[tuple[Line, int], Results] = defaultdict(dict)
    for test, located in results.items():
        if located.found:
            by_culprit[located.line, located.answer.after][test] = located
    for (line, after), group in by_culprit.items():
        branches = list(history.branches(line, after))
        deeper = _into_branches(session, history, branches, group)
        # Where a merge is to blame although its parents are not, no one dependency is either.
        results = results | (
            deeper if branches else _into_dependencies(session, history, line, after, group)
        )
    return results


def _into_branches(
    session: Session, history: History, branches: list[Line], group: Results
) -> Results:
    results, left = dict(group), dict(group)
    for branch in branches:
        merge, inside = len(branch.points) - 1, {}
        for test, located in search_line(session, branch, _signatures(left)).items():
            answer = located.answer
            if answer.verdict == "found" and answer.after == merge and located.found:
                results[test] = _noted(
                    group[test], "Neither parent behaves so: it takes the merge of the two."
                )
            elif answer.verdict == "found" and answer.after <= branch.lead:
                note = (
                    f"The merged branch behaves so from its start at {branch.label(1)}, which is "
                    "older than the behaviour it replaces. This test cannot tell its commits apart."
                )
                results[test] = _noted(group[test], note)
            elif answer.change == group[test].answer.change or answer.verdict == "undecided":
                unsure_of_base = answer.before < branch.lead and answer.after < merge
                located = replace(located, also=(branch.names[merge],) * unsure_of_base)
                inside[test] = _noted(located, f"On the branch that {branch.label(merge)} merges.")
                del left[test]
        results |= _descend(session, history, inside)
    return results


def _into_dependencies(
    session: Session, history: History, line: Line, after: int, group: Results
) -> Results:
    results, left = dict(group), dict(group)
    for move in history.dependencies(line, after):
        if isinstance(move, str):
            results |= {test: _noted(results[test], move) for test in left}
            continue
        path, inner, inner_line = move
        inside = {}
        for test, located in search_line(session, inner_line, _signatures(left)).items():
            answer = located.answer
            past_the_jump = (
                answer.before >= inner_line.lead and answer.change == group[test].answer.change
            )
            if past_the_jump or answer.verdict == "undecided":
                inside[test] = _noted(located, f"Inside {path}, which {line.label(after)} moves.")
                del left[test]
            elif answer.verdict == "found":
                results[test] = _noted(
                    results[test], f"It moves {path}, but that alone does not carry the change."
                )
            else:
                why = f"It moves {path}, but cannot be tested without that move."
                results[test] = _noted(results[test], why)
        results |= _descend(session, inner, inside)
    return results


def _signatures(results: Results) -> Tests:
    return {test: located.answer.signature for test, located in results.items()}


def _noted(located: Located, note: str) -> Located:
    return replace(located, notes=tuple(dict.fromkeys((*located.notes, note))))
