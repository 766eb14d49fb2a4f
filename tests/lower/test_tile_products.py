import numpy as np

from forgeline.contract.host import host_target
from forgeline.contract.signature import Argument, Signature
from forgeline.ir.expr import ZERO, const, load
from forgeline.ir.interpreter import run_module
from forgeline.ir.module import Module
from forgeline.ir.stmt import TileProduct
from forgeline.ir.types import INT8, INT32
from forgeline.lower.passes import run_passes
from tests.support.lowering import pixels, statements


def test_a_tile_product_means_the_same_before_and_after_the_passes():
    arguments = Argument("a", "input", "int8", 1), Argument("b", "input", "int8", 1), Argument("c", "inout", "int32", 1)
    tiles = [
        (load(name, type_, ZERO), const(stride))
        for name, type_, stride in (("c", INT32, 8), ("a", INT8, 5), ("b", INT8, 8))
    ]
    module = Module(
        "product", host_target(), Signature(arguments), (TileProduct(*tiles, (3, 8), const(5)),), is_flat=True
    )
    expanded = run_passes(module)
    assert not statements(expanded.body, TileProduct)
    a, b, start = pixels(3, 5, dtype=np.int8), pixels(5, 8, dtype=np.int8, seed=1), pixels(3, 8, seed=2)
    for each in (module, expanded):
        c = start.copy()
        run_module(each, [a.ravel(), b.ravel(), c.reshape(-1)])
        np.testing.assert_array_equal(c, start + a.astype(np.int32) @ b)
