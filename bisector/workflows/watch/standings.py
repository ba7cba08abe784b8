"""What a tick's runs say about each test, and how they go into its record."""

from collections.abc import Sequence
from datetime import UTC, datetime

from bisector.model import Finding
from bisector.search import Tally
from bisector.workflows.watch.sampling import Sample
from bisector.workflows.watch.state import Place, Standing

_RECENT_RUNS = 100  # after so many with no change showing, they join the settled ones


def updated(
    old: Standing | None, place: Place, sample: Sample, news: Sequence[Finding], *, traced: bool
) -> Standing:
    """`traced`: a search was made for it, whose findings are `news`."""
    tally = sample.tally
    if old and not news:
        new = _continued(old, place, tally, traced=traced)
    else:
        new = Standing(start=place, last=place, settled=tally, total=tally)
    if tally.fails and (traced or not old):
        new.failing_since = (old and old.failing_since) or f"{datetime.now(UTC):%Y-%m-%d}"
        culprits = (each.culprit for each in news if each.after and each.after.fails)
        new.culprit = next(filter(None, culprits), new.culprit)

    new.streak = sample.streak(old.streak if old else 0)
    unbroken = old and old.streak and not tally.fails
    new.streak_driver = old.streak_driver if old and unbroken else place.driver
    for finding in news:
        if finding.change == "fixed" and finding.axis == "drivers" and finding.culprit:
            new.streak_driver = finding.culprit
    return new


def _continued(old: Standing, place: Place, tally: Tally, *, traced: bool) -> Standing:
    new = old.model_copy(update={"last": place, "total": old.total.plus(tally)})
    new.recent = old.recent.plus(tally)
    everything = old.settled.plus(new.recent)
    unanimous = not (everything.fails and everything.passes)
    if traced or unanimous or new.recent.runs >= _RECENT_RUNS:
        new.settled, new.recent = everything, Tally()
    return new
