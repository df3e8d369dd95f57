"""The switch that lets a training step trade digits for speed. The ops are exact without it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from mmrec_fast._runtime import native
from mmrec_fast._runtime.memory import empty

is_rounding = ContextVar("is_rounding", default=False)

MOST_KEPT_BYTES = 512 << 20  # of a table whose rounded forms are kept, which take as much again
_kept = WeakTensorKeyDictionary()  # for each frozen table, its rounded forms


@contextlib.contextmanager
def rounded_products(enabled: bool = True) -> Iterator[None]:
    """In this thread and on the CPU, products of float32 tables may round their inputs.

    On x86, a dense product rounds to int16, to within 5·10⁻⁴ of its row's length times its column's.
    A sparse product gathers from a bfloat16 copy, so each layer moves a term by up to 2⁻⁸ of its size.
    """
    token = is_rounding.set(enabled)
    try:
        yield
    finally:
        is_rounding.reset(token)


def frozen(table: Tensor) -> Tensor:
    """A view of a table that seldom changes. While the view lives, dense products round it only once."""
    view = table.detach()
    if view.is_cpu and view.nbytes <= MOST_KEPT_BYTES and not view.is_inference():
        _kept[view] = {}
    return view


def kept_form(table: Tensor, transposed: bool) -> Tensor | None:
    """The memory in which the kernel keeps a frozen table's rounded form, for one kind of product."""
    if (forms := _kept.get(table)) is None:
        return None
    made_from = (table._version, native.BACKENDS["cpu"].name)
    if transposed not in forms or forms[transposed][0] != made_from:
        # Half a word for each number, with room for the scales and for the kernel's whole blocks.
        rows, columns = (side + 256 for side in table.shape)
        memory = empty((rows * columns * 33 // 64,), table.dtype, table.device)
        memory[0] = 0  # not filled yet
        forms[transposed] = made_from, memory
    return forms[transposed][1]
