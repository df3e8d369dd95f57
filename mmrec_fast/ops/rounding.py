"""The switch that lets a training step trade digits for speed. The ops are exact without it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from mmrec_fast._runtime import native
from mmrec_fast._runtime.memory import empty

is_rounding = ContextVar("is_rounding", default=False)

MOST_KEPT_BYTES = 512 << 20  # of a table whose rounded forms are kept, which take as much again
_kept = WeakTensorKeyDictionary()  # for each frozen table, its rounded forms

# Rounding costs a GPU a launch and a pass for each table. These many multiplications pay for them.
_FEWEST_MULTIPLICATIONS = 1 << 27
_FEWEST_MULTIPLICATIONS_PER_NUMBER = 96


@contextlib.contextmanager
def rounded_products(enabled: bool = True) -> Iterator[None]:
    """In this thread, products of float32 tables may round their inputs.

    On a GPU, a large dense product rounds to bfloat16, to within 2⁻⁷ of its row's length times its
    column's. On x86, a dense product rounds to int16, to within 5·10⁻⁴ of that. On any CPU, a sparse
    product gathers from a bfloat16 copy, so each layer moves a term by up to 2⁻⁸ of its size.
    """
    token = is_rounding.set(enabled)
    try:
        # Otherwise a GPU's backward pass runs in another thread, which does not see the switch.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        is_rounding.reset(token)


def frozen(table: Tensor) -> Tensor:
    """A view of a table that seldom changes. While the view lives, dense products round it only once."""
    view = table.detach()
    if view.nbytes <= MOST_KEPT_BYTES and not view.is_inference():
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


def rounding_pays_on_gpu(a: Tensor, b: Tensor, out: Tensor) -> bool:
    """Whether a GPU multiplies these tables faster by way of `bfloat16_form`."""
    if not a.is_cuda or a.dtype != torch.float32 or max(a.nbytes, b.nbytes) > MOST_KEPT_BYTES:
        return False
    multiplications = len(b) * out.numel()
    to_round = sum(table.numel() for table in (a, b) if table not in _kept)
    fewest = max(_FEWEST_MULTIPLICATIONS, _FEWEST_MULTIPLICATIONS_PER_NUMBER * to_round)
    return multiplications >= fewest and torch.cuda.get_device_capability(a.device) >= (8, 0)


def bfloat16_form(table: Tensor) -> Tensor:
    """A frozen table's is made once, but not in a capture, where it would hold nothing yet."""
    if (forms := _kept.get(table)) is None:
        return table.bfloat16()
    version, form = forms.get("bfloat16", (None, None))
    if version != table._version:
        form = table.bfloat16()
        if not torch.cuda.is_current_stream_capturing():
            forms["bfloat16"] = table._version, form
    return form
