"""The switch that lets a training step trade digits for speed. The ops are exact without it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

is_rounding = ContextVar("is_rounding", default=False)


@contextlib.contextmanager
def rounded_products(enabled: bool = True) -> Iterator[None]:
    """In this thread and on the CPU, products of float32 tables may round their inputs.

    A dense product rounds to int16, and is within 5·10⁻⁴ of its row's length times its column's.
    A sparse product gathers from a bfloat16 copy, so each layer moves a term by up to 2⁻⁸ of its size.
    """
    token = is_rounding.set(enabled)
    try:
        yield
    finally:
        is_rounding.reset(token)
