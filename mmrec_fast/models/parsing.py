"""A setting's value, checked against its annotation, from Python or from the text of a flag."""

import math
import numbers
import types
from typing import Any, Literal, Union, get_args, get_origin

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_UNBOUNDED = (-math.inf, math.inf)


def _number(name: str, kind: type, value: Any, bounds: tuple[float, float]) -> float:
    least, most = bounds
    try:
        number = kind(str(value).strip())
    except ValueError:
        number = math.nan
    if isinstance(value, str | numbers.Real) and least <= number <= most and abs(number) < math.inf:
        return number
    expected = "a whole number" if kind is int else "a number"
    if bounds != _UNBOUNDED:
        expected += f" of at least {least}" if most == math.inf else f" from {least} to {most}"
    raise ValueError(f"{name} must be {expected}, got {value!r}")


def _sequence(name: str, kind: Any, value: Any, bounds: tuple[float, float]) -> tuple:
    element = (*get_args(kind), str)[0]
    if isinstance(value, str):
        value = [] if value.strip().lower() in ("", "none") else [*map(str.strip, value.split(","))]
    if not isinstance(value, list | tuple) or (
        element is str and not all(isinstance(part, str) for part in value)
    ):
        expected = "all, none or a list of names" if element is str else "a list"
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    parts = (parsed(name, element, part, bounds) for part in value)
    return tuple(dict.fromkeys(parts) if element is str else parts)


def parsed(name: str, kind: Any, value: Any, bounds: tuple[float, float] | None = None) -> Any:
    """Where the annotation allows None, it is spelt `all` for a list, and otherwise `auto`."""
    text, bounds = str(value).strip().lower(), bounds or _UNBOUNDED
    if get_origin(kind) in (Union, types.UnionType) and type(None) in get_args(kind):
        kind = next(option for option in get_args(kind) if option is not type(None))
        if value is None or text == ("all" if get_origin(kind) in (tuple, list) else "auto"):
            return None
    if kind in (int, float):
        return _number(name, kind, value, bounds)
    if (get_origin(kind) or kind) in (tuple, list):
        return _sequence(name, kind, value, bounds)
    if kind is str:
        return str(value)
    if kind is bool:
        choices: dict[str, Any] = _TRUTHS
        expected = "true or false"
    elif get_origin(kind) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(kind)}
        expected = "one of " + ", ".join(map(str, get_args(kind)))
    else:
        raise ValueError(
            f"the setting {name} is annotated {kind}, but a run can store only a bool, an int, "
            "a float, a str, a Literal, or a tuple of one of those"
        )
    if text not in choices:
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    return choices[text]


def as_flag_value(name: str, value: Any) -> Any:
    """A setting's value in the form that `--set` takes."""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "none"
    return ("all" if name == "modalities" else "auto") if value is None else value
