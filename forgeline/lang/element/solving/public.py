"""The names of factors and solvers that `forgeline.lang.element` exports."""

from forgeline.lang.element.solving.factors import (
    Constant,
    ConstantIndexed,
    ConstantSequential,
    ConstantShared,
    ConstantUnique,
    Tunable,
    TunablePair,
    TunableShared,
    TunableUnique,
    factor,
)
from forgeline.lang.element.solving.losses import Cauchy, Huber, SoftL1, Tukey
from forgeline.lang.element.solving.solvers import solver

__all__ = [
    "Cauchy",
    "Constant",
    "ConstantIndexed",
    "ConstantSequential",
    "ConstantShared",
    "ConstantUnique",
    "Huber",
    "SoftL1",
    "Tukey",
    "Tunable",
    "TunablePair",
    "TunableShared",
    "TunableUnique",
    "factor",
    "solver",
]
