"""Compare the tuner's search with random search and, if it is installed, Optuna's TPE, on the same number of trials.

    python -m benchmarks.tuning.search [--seeds 20]

Each starts from the default, is asked for four points at a time, and sees times with 2% of noise. A repeated point is
free. The table gives the true time of the point that looked best, over the best there is, as a geometric mean.
"""

import argparse
import importlib
import importlib.util
import random
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from benchmarks import tables
from benchmarks.tuning import landscape
from benchmarks.tuning.landscape import Landscape
from forgeline.contract.knobs import Knob
from forgeline.tune.search import Search, Values

_BATCH, _NOISE = 4, 0.02
_BUDGETS = (20, 60)
_MOST_ASKED = 5  # Times the budget, for a search that keeps repeating itself.


class Searcher(Protocol):
    def propose(self, count: int) -> list[Values]: ...

    def tell(self, asked: Values, actual: Values, seconds: float | None) -> None: ...


def ours(knobs: Sequence[Knob], seed: int) -> Searcher:
    search = Search(seed)
    search.add_knobs(knobs)
    return search


class Uniform:
    def __init__(self, knobs: Sequence[Knob], seed: int) -> None:
        self._knobs, self._random = knobs, random.Random(seed)

    def propose(self, count: int) -> list[Values]:
        return [{knob.key: self._random.choice(knob.choices) for knob in self._knobs} for _ in range(count)]

    def tell(self, asked: Values, actual: Values, seconds: float | None) -> None:
        pass


class Tpe:
    """With the settings that Optuna's manual advises for knobs that interact and for trials that run at once."""

    def __init__(self, knobs: Sequence[Knob], seed: int) -> None:
        optuna = importlib.import_module("optuna")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._knobs, self._study = knobs, optuna.create_study(sampler=sampler)
        self._study.enqueue_trial({knob.key: list(knob.choices).index(knob.value) for knob in knobs})
        self._trials: list[tuple[Values, Any]] = []
        self.propose(1)

    def propose(self, count: int) -> list[Values]:
        for trial in [self._study.ask() for _ in range(count)]:
            self._trials.append(({knob.key: knob.choices[self._position(trial, knob)] for knob in self._knobs}, trial))
        return [values for values, _ in self._trials[-count:]]

    @staticmethod
    def _position(trial: Any, knob: Knob) -> int:
        if knob.is_ordered:
            return int(trial.suggest_int(knob.key, 0, len(knob.choices) - 1))
        return int(trial.suggest_categorical(knob.key, range(len(knob.choices))))

    def tell(self, asked: Values, actual: Values, seconds: float | None) -> None:
        _, trial = self._trials.pop([values for values, _ in self._trials].index(asked))
        self._study.tell(trial, seconds or float("inf"))


def regrets(place: Landscape, searcher: Searcher, seed: int, budgets: Sequence[int] = _BUDGETS) -> list[float]:
    noise = random.Random(seed)
    seen: dict[str, tuple[float | None, float | None]] = {}  # How each point looked, and its true time.
    proposals: list[Values] = [{knob.key: knob.value for knob in place.knobs}]
    for _ in range(_MOST_ASKED * max(budgets) // _BATCH):
        for values in proposals:
            point = tuple(values[knob.key] for knob in place.knobs)
            true = place.time_of(point)
            looked, _ = seen.setdefault(repr(point), (true and true * noise.lognormvariate(0, _NOISE), true))
            searcher.tell(values, values, looked)
        if len(seen) >= max(budgets):
            break
        proposals = searcher.propose(_BATCH)
    sound = [[(looked, true) for looked, true in list(seen.values())[:budget] if looked and true] for budget in budgets]
    return [min(trials)[1] / place.best for trials in sound]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    searchers: dict[str, Callable[[Sequence[Knob], int], Searcher]] = {"Random": Uniform, "Forgeline": ours}
    if importlib.util.find_spec("optuna"):
        searchers = {"Random": Uniform, "Optuna TPE": Tpe, "Forgeline": ours}
    rows = []
    for place in landscape.every():
        default = (place.time_of(tuple(knob.value for knob in place.knobs)) or 0) / place.best
        runs = [[regrets(place, make(place.knobs, seed), seed) for seed in seeds] for make in searchers.values()]
        for at, budget in enumerate(_BUDGETS):
            means = (f"{statistics.geometric_mean(run[at] for run in each):.3f}" for each in runs)
            rows.append([place.name, f"{default:.2f}", str(budget), *means])
    tables.print_table("The time found, over the best", ["Space", "Default", "Trials", *searchers], rows)


if __name__ == "__main__":
    main()
