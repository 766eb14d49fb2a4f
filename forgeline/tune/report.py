"""The report of a run: one HTML page that needs no script, no network and no other file."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from forgeline.contract.knobs import Knob
from forgeline.tune import plots
from forgeline.tune.finals import Verdict
from forgeline.tune.progress import changes, duration, shown, tally
from forgeline.tune.search import Values
from forgeline.tune.trials import Trial

_STYLE = """
:root { color-scheme: light dark; --ink: #1d232b; --faint: #667085; --rule: #dde1e7; --best: #0b63ce; --bad: #c4281c; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --faint: #98a2b3; --rule: #343b46; --best: #6cb0ff; --bad: #ff7b70; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 920px; margin: 2rem auto; padding: 0 1rem; }
h1, h2, td { overflow-wrap: anywhere; }
h2 { border-top: 1px solid var(--rule); padding-top: 1rem; }
.faint { color: var(--faint); }
.alarm { border-left: 4px solid var(--bad); padding: .3rem .8rem; color: var(--bad); }
table { border-collapse: collapse; margin: .5rem 0; }
th, td { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid var(--rule); }
th, td:nth-child(-n+2) { white-space: nowrap; }
summary { cursor: pointer; font-weight: 600; margin: .8rem 0; }
.knobs { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); gap: 1rem; }
svg { width: 100%; font-size: 12px; }
svg text { fill: var(--faint); }
polyline { fill: none; }
.grid { stroke: var(--rule); }
.default { stroke: var(--faint); stroke-dasharray: 5 4; }
.best { stroke: var(--best); stroke-width: 2; }
.dot { fill: var(--ink); opacity: .45; }
.dropped { fill: transparent; stroke: var(--faint); }
.wrong { fill: var(--bad); }
"""


@dataclass
class Section:
    """One shape. It has no verdict if the run was interrupted."""

    title: str
    trials: Sequence[Trial]  # The default's is the first.
    knobs: Mapping[str, Knob]
    verdict: Verdict | None = None
    winner: Values | None = None


def page(label: str, platform: str, hardware: str, sections: Sequence[Section]) -> str:
    title = escape(f"Tuning {label}")
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = [f"<h1>{title}</h1>", f'<p class="faint">{escape(platform)}, on {escape(hardware)}</p>']
    body += [part for section in sections for part in _section(section)]
    return "\n".join(
        [
            "<!DOCTYPE html>",
            f'<html lang="en"><head>{head}<style>{_STYLE}</style></head><body>',
            *body,
            "</body></html>\n",
        ]
    )


def _section(section: Section) -> Iterator[str]:
    trials, verdict, default = section.trials, section.verdict, section.trials[0].values
    yield f"<h2>{escape(section.title)}</h2>"
    if wrong := sum(trial.outcome == "wrong" for trial in trials):
        yield f'<p class="alarm">{wrong} of the candidates gave a wrong output. They are among the dropped, below.</p>'
    if verdict and section.winner is not None:
        times = f"{duration(verdict.seconds)} against {duration(verdict.default_seconds)}"
        kept = "" if verdict.is_new else " Nothing was clearly faster than the incumbent, so it stays."
        yield f"<p><b>{verdict.default_seconds / verdict.seconds:.2f}× the default</b>: {times}.{kept}</p>"
        rows = ([key, shown(default.get(key, "")), shown(value)] for key, value in section.winner.items())
        yield _table(["Knob", "Default", "Chosen"], rows)
    else:
        yield "<p>The run was interrupted, so nothing is chosen yet.</p>"
    yield f'<h3>Best time against trials</h3><p class="faint">{tally(trials)}. The dashed line is the default.</p>'
    yield plots.history(trials)
    yield "<h3>The effect of each knob</h3>"
    yield '<p class="faint">The strongest comes first. The line is the best at each value.</p>'
    varied = [knob for knob in section.knobs.values() if len(plots.by_value(knob, trials)) > 1]
    varied.sort(key=lambda knob: -_strength(knob, trials))
    yield f'<div class="knobs">{"".join(plots.effect(knob, trials) for knob in varied)}</div>'
    if dropped := [trial for trial in trials if trial.note]:
        dropped.sort(key=lambda trial: trial.outcome != "wrong")
        rows = (
            [str(trials.index(each) + 1), each.outcome, changes(each.values, default), each.note] for each in dropped
        )
        yield f"<details open><summary>Dropped</summary>{_table(['Trial', 'Why', 'Values', 'Message'], rows)}</details>"
    timed = sorted((trial.seconds, at) for at, trial in enumerate(trials) if trial.seconds)
    rows = ([str(at + 1), duration(seconds), changes(trials[at].values, default)] for seconds, at in timed)
    yield f"<details><summary>All times</summary>{_table(['Trial', 'Time', 'Values'], rows)}</details>"


def _strength(knob: Knob, trials: Sequence[Trial]) -> float:
    """How much of the spread of the times goes with the knob, for each value that it took."""
    groups = [
        [math.log(each.seconds) for each in group if each.seconds] for group in plots.by_value(knob, trials).values()
    ]
    groups = list(filter(None, groups))
    if len(groups) < 2:
        return 0.0
    mean = statistics.fmean(log for group in groups for log in group)
    return sum(len(group) * (statistics.fmean(group) - mean) ** 2 for group in groups) / (len(groups) - 1)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
