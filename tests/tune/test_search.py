import math
import random
import statistics
import time

import pytest

from benchmarks.tuning import landscape, search
from forgeline.contract.knobs import Knob
from forgeline.tune.bench import is_really_faster, steady
from forgeline.tune.search import Search
from forgeline.tune.stopwatch import Stopwatch


def knob(name, choices, is_ordered=True):
    return Knob(name, None, choices[0], choices[0], choices, is_ordered)


def started(*knobs):
    searching = Search()
    searching.add_knobs(knobs)
    searching.tell({}, {each.key: each.value for each in knobs}, 1.0)
    return searching


def test_it_beats_random_search_on_the_same_budget():
    def time_of(point):
        return None if sum(point) > 40 else 1 + sum((value - 7) ** 2 for value in point[:4]) / 20

    bowl = landscape.Landscape("bowl", [knob(name, range(10)) for name in "abcdef"], time_of, 1.0)
    ours, blind = (
        statistics.mean(search.regrets(bowl, make(bowl.knobs, seed), seed, [40])[0] for seed in range(20))
        for make in (search.ours, search.Uniform)
    )
    assert ours - 1 < (blind - 1) / 2


def test_a_small_space_is_tried_once_through_even_with_trials_under_way():
    searching = started(knob("a", [1, 2, 4]), knob("b", [False, True], False), knob("c", [[0, 1], [1, 0]], False))
    asked = searching.propose(3)
    for turn in range(11):
        asked += searching.propose(1)
        searching.tell(asked[turn], asked[turn], None if turn % 3 else 1 + turn)
    assert len({repr(each) for each in asked}) == len(asked) == 11
    assert not searching.propose(4)


def test_starts_come_first_and_a_knob_that_appears_later_is_searched():
    searching = started(knob("a", [1, 2]))
    searching.start_from([{"a": 2}, {"a": 2}])
    assert searching.propose(3) == [{"a": 2}]
    searching.add_knobs([knob("only_with_2", [1, 2, 3])])
    searching.tell({"a": 2}, {"a": 2, "only_with_2": 1}, 0.5)
    assert {"a": 2, "only_with_2": 3} in searching.propose(9)


@pytest.mark.parametrize(("factor", "least", "most"), [(1.0, 0, 4), (1.1, 0, 0), (0.85, 95, 100)])
def test_only_a_real_gain_wins_a_noisy_contest(factor, least, most):
    noise = random.Random(0)

    def samples(seconds):
        return steady([seconds * math.exp(noise.gauss(0, 0.03)) * noise.choice([1, 1, 1, 3]) for _ in range(64)])

    assert least <= sum(is_really_faster(samples(factor), samples(1.0)) for _ in range(100)) <= most


def test_the_stopwatch_counts_a_wait():
    stopwatch = Stopwatch()
    time.sleep(0.02)
    assert stopwatch.seconds(is_all_on_the_cpu=True) >= 0.02
