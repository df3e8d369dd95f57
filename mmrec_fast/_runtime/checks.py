"""Checks on arguments that every op makes. Each error gives what was expected and what came."""

import numbers
import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

LIMIT = 2**31  # rows, columns and edges of one graph stay below this
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8)
INTEGERS += (torch.uint64, torch.uint32, torch.uint16, torch.uint8)  # type: ignore[assignment]


def summary(value: Any) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    layout = "" if value.layout == torch.strided else f"{value.layout} "
    return f"a {layout}{value.dtype} tensor of shape {tuple(value.shape)}"


def whole_number(name: str, value: Any, least: int, below: int = LIMIT) -> int:
    if type(value) is int and least <= value < below:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral | torch.SymInt):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    if not least <= value < below:  # type: ignore[operator]
        raise ValueError(f"{name} must be from {least:,} to {below - 1:,}, got {value:,}")
    return value if isinstance(value, int | torch.SymInt) else operator.index(value)  # type: ignore[return-value]


def on_device(name: str, value: Any, device: torch.device) -> None:
    if value.device != device:
        raise ValueError(
            f"{name} must be on {device}, like the other inputs, got {value.device}. "
            "Tensors and graphs both move with .to(device)."
        )


def table(
    name: str,
    value: Any,
    *,
    rows: int | None = None,
    width: int | None = None,
    device: torch.device | None = None,
) -> None:
    """`value` is a dense floating-point matrix, of the given size and device where given."""
    dense = isinstance(value, Tensor) and value.layout == torch.strided
    if not dense or value.dim() != 2 or value.dtype not in FLOATS:
        raise ValueError(
            f"{name} must be a dense 2-D tensor of float32, float64, float16 or bfloat16, "
            f"got {summary(value)}"
        )
    height, columns = value.shape
    expected = (height if rows is None else rows, columns if width is None else width)
    if (height, columns) != expected:
        raise ValueError(f"{name} must have shape {expected}, got {(height, columns)}")
    if height >= LIMIT:
        raise ValueError(f"{name} must have fewer than 2^31 rows, got {height:,}")
    if device is not None:
        on_device(name, value, device)


def common_dtype(names: str, *tables: Tensor) -> torch.dtype:
    """The tables' one dtype. Under autocast they may differ, and the widest is taken."""
    dtype = tables[0].dtype
    for other in tables[1:]:
        if other.dtype != dtype and not torch.is_autocast_enabled(other.device.type):
            raise ValueError(f"{names} must have one dtype, got {dtype} and {other.dtype}")
        dtype = torch.promote_types(dtype, other.dtype)
    return dtype


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """x.to(dtype), in a tenth of its time where there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def summable(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Contiguous, and in the dtype in which tables of `dtype` are summed."""
    return cast(x, sum_dtype(dtype)).contiguous()


def as_tensor(name: str, value: Any, device: torch.device | None) -> Tensor:
    """A tensor as it is; a list or an array as a new tensor on `device`."""
    if isinstance(value, Tensor):
        return value
    try:
        return torch.as_tensor(np.array(value), device=device)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error


def index_vector(
    name: str, value: Any, device: torch.device | None, length: int | None = None
) -> Tensor:
    """`value` as contiguous int64. Its range is not checked."""
    vector = as_tensor(name, value, device)
    if vector.dim() != 1 or (vector.dtype not in INTEGERS and len(vector)):
        raise ValueError(f"{name} must be a 1-D tensor of integers, got {summary(vector)}")
    if length is not None and len(vector) != length:
        raise ValueError(f"{name} must have {length:,} entries, got {len(vector):,}")
    if device is not None:
        on_device(name, vector, device)
    return vector.long().contiguous()


def weight_vector(
    name: str, value: Any, length: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """`value` as contiguous numbers of `dtype`. They get no gradient."""
    vector = as_tensor(name, value, device)
    if vector.shape != (length,) or vector.is_complex() or vector.requires_grad:
        raise ValueError(
            f"{name} must be {length:,} real numbers that need no gradient, got {summary(vector)}"
        )
    on_device(name, vector, device)
    return cast(vector, dtype).contiguous()


def edge_vector(name: str, value: Any, edges: int, device: torch.device) -> None:
    """`value` has one floating-point number for each edge of a graph."""
    dense = isinstance(value, Tensor) and value.layout == torch.strided
    if not dense or value.shape != (edges,) or value.dtype not in FLOATS:
        raise ValueError(
            f"{name} must be a tensor of {edges:,} floating-point numbers, one per edge, "
            f"got {summary(value)}"
        )
    on_device(name, value, device)


def out_of_range(name: str, value: int, limit: int) -> IndexError:
    return IndexError(f"{name} must be at least 0 and below {limit:,}, got {value:,}")


def can_check_values(tensor: Tensor) -> bool:
    """Whether reading them neither waits for a GPU nor breaks a compiled graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def row_numbers(name: str, value: Any, limit: int, device: torch.device) -> Tensor:
    """`index_vector`, with its range checked where the host need not wait. Elsewhere, torch's own
    indexing reports a number that is too large, so a negative one is made too large."""
    vector = index_vector(name, value, device)
    if not can_check_values(vector):
        return vector.where(vector >= 0, limit)
    in_range(name, vector, limit)
    return vector


def in_range(name: str, indices: Tensor, limit: int) -> None:
    """Waits for the device."""
    if len(indices):
        low, high = map(int, torch.aminmax(indices))
        if low < 0 or high >= limit:
            raise out_of_range(name, low if low < 0 else high, limit)
