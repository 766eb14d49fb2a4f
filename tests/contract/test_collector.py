import gc

import pytest

from forgeline.contract.collector import rare_collections


@pytest.mark.parametrize("threshold", [0, 700, 10**7])
def test_the_collector_is_never_made_busier_and_is_left_as_it_was(threshold):
    before = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        with pytest.raises(LookupError), rare_collections(), rare_collections():
            raise LookupError(inside := gc.get_threshold()[0])
        assert gc.get_threshold() == (threshold, *before[1:])
    finally:
        gc.set_threshold(*before)
    assert inside >= max(threshold, 10_000) if threshold else inside == 0
