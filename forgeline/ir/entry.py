"""The variables that are bound when a module's body starts."""

from __future__ import annotations

from forgeline.contract.signature import Signature
from forgeline.ir.expr import Expr, var
from forgeline.ir.module import IS_QUERY, argument_dims, descriptor_var
from forgeline.ir.types import HANDLE, Type

# The function's `fl_metadata_t *`, for those of the runtime's functions that the body calls itself.
METADATA = var(".metadata", HANDLE)


def entry_variables(signature: Signature) -> list[Expr]:
    variables = [IS_QUERY, METADATA]
    for argument in signature.arguments:
        if argument.is_buffer:
            variables.append(descriptor_var(argument.name))
            variables.extend(field for dim in argument_dims(argument.name, argument.dimensions) for field in dim)
        else:
            variables.append(var(argument.name, Type.parse(argument.type)))
    return variables
