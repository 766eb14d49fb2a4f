"""The values that element kernels and factors compute with: typed views over flat lists of symbolic scalars."""

from forgeline.lang.element.values.algebra import concretise
from forgeline.lang.element.values.kinds import Pair, ValueType, is_symbolic, type_of_value, value_type
from forgeline.lang.element.values.scalars import Scalar

__all__ = ["Pair", "Scalar", "ValueType", "concretise", "is_symbolic", "type_of_value", "value_type"]
