"""Every operation, on every type, computes what the interpreter does."""

import pytest

from forgeline.contract.host import host_target
from tests.support.ir_modules import compiled
from tests.support.operations import TYPES, OperationTable

HOST = host_target()
BASELINE = HOST.without_features(*HOST.cpu_features).with_features("strict_float")


@pytest.mark.parametrize("type_", TYPES, ids=str)
@pytest.mark.parametrize(
    ("lanes", "target"), [(1, HOST), (3, HOST), (16, HOST), (4, BASELINE)], ids=["scalar", "odd", "wide", "baseline"]
)
def test_operations_match_the_interpreter(type_, lanes, target):
    table = OperationTable(type_, lanes, target)
    table.check(compiled(table.module))
