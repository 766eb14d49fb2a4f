"""Choosing what to keep.

The fastest of many noisy measurements is partly the luckiest. So the leaders are timed again in turns, and whichever
wins that is timed afresh against the incumbent, which stays unless it is clearly beaten.
"""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from forgeline.tune.bench import is_really_faster, speedup, steady
from forgeline.tune.search import Values
from forgeline.tune.study import Study
from forgeline.tune.workshop import Built, Dropped, Evaluated, samples_of

_LEADERS = 5
_SHARE_FOR_THE_DEFAULT = 0.05  # If a call of it takes no more of the finals than this, it is timed again too.
_WITHIN = 1.25  # Of the best time, for a trial to be among the leaders.


class Verdict(NamedTuple):
    winner: Built
    seconds: float
    default_seconds: float
    is_new: bool


def simplest(study: Study, winner: Built, pool: ThreadPoolExecutor) -> Built:
    """The same definition, with the knobs that make no difference to it back at their defaults."""
    values, usual = study.values_of(winner), study.values_of(study.default)

    def without(keys: Sequence[str]) -> Evaluated | None:
        with contextlib.suppress(Dropped):
            evaluated = study.evaluate({key: value for key, value in values.items() if key not in keys})
            return evaluated if evaluated.definition == winner.evaluated.definition else None
        return None

    if winner.code == study.default.code:
        return study.default
    changed = [key for key, value in values.items() if usual.get(key) != value]
    singly = dict(zip(changed, pool.map(without, ([key] for key in changed)), strict=True))
    idle = [key for key in changed if singly[key]]
    simpler = (without(idle) if len(idle) > 1 else None) or next(filter(None, singly.values()), winner.evaluated)
    return winner._replace(evaluated=simpler)


def decide(study: Study, incumbent_values: Values | None, pool: ThreadPoolExecutor, seconds: float) -> Verdict:
    ranking = study.ranking
    times = {trial.code: trial.seconds or 0.0 for trial in ranking}

    def build(values: Values | None) -> Built | None:
        with contextlib.suppress(Dropped):
            built = None if values is None else study.build(values)
            return built if built and built.code in times else None
        return None

    leaders = [each for each in ranking[:_LEADERS] if times[each.code] <= _WITHIN * times[ranking[0].code]]
    found, *rebuilt = pool.map(build, [incumbent_values, *(trial.asked for trial in leaders)])
    default, incumbent = study.default, found or study.default
    challengers = [each for each in rebuilt if each and each.code != incumbent.code]

    def contest(entrants: Sequence[Built]) -> dict[str, Sequence[float]]:
        """The samples of those that are still sound: a race may show only now."""
        distinct = list({each.code: each for each in entrants}.values())
        so_far = [times.get(each.code, study.bench.default_seconds) for each in distinct]
        sound: dict[str, Sequence[float]] = {}
        for entrant, run in zip(distinct, study.bench.contest(distinct, seconds / 2, so_far), strict=True):
            try:
                sound[entrant.code] = steady(samples_of(run))
            except Dropped as dropped:
                study.record(study.trial_of(entrant, dropped))
        return sound if all(sound.values()) else {}

    if len(challengers) > 1:
        with contextlib.suppress(Dropped):  # The one that did it is found below, alone.
            if heat := contest(challengers):
                pace = next(iter(heat.values()))
                challengers = [each for each in challengers if each.code in heat]
                challengers.sort(key=lambda each: -speedup(heat[each.code], pace))
    is_default_quick = study.bench.default_seconds < _SHARE_FOR_THE_DEFAULT * seconds
    for challenger in challengers:
        try:
            final = contest([challenger, incumbent, *[default] * is_default_quick])
        except Dropped as dropped:
            study.record(study.trial_of(challenger, dropped))
            continue
        if challenger.code in final:
            is_new = incumbent.code not in final or is_really_faster(final[challenger.code], final[incumbent.code])
            winner = challenger if is_new else incumbent
            own, usual = statistics.median(final[winner.code]), final.get(default.code)
            default_seconds = own * speedup(final[winner.code], usual) if usual else study.bench.default_seconds
            return Verdict(winner, own, default_seconds, is_new)
    default_seconds = study.bench.default_seconds
    if incumbent.code not in (trial.code for trial in study.ranking):
        incumbent = default
    return Verdict(incumbent, times.get(incumbent.code, default_seconds), default_seconds, is_new=False)
