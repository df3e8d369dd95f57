"""`--config FILE`: a command's flags and the model's settings, from YAML, TOML or JSON."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

import typer

SETTINGS = "mmrec_fast.settings"  # where the context keeps the file's settings, as NAME=VALUE
_FLAGS_THAT_ARE_SETTINGS = ("epochs", "seed", "refit")


def _read(file: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.BaseLoader):
        """It leaves every value but a null as text, so that `no` and `007` stay what was typed."""

    null = "tag:yaml.org,2002:null"
    Loader.add_implicit_resolver(null, re.compile("(~|null|Null|NULL|)$"), [*"~nN", ""])
    Loader.add_constructor(null, lambda *_: None)
    parsers: dict[str, Any] = {".toml": tomllib.loads, ".json": json.loads}
    parsers |= dict.fromkeys((".yaml", ".yml"), lambda text: yaml.load(text, Loader) or {})
    if file.suffix.lower() not in parsers:
        raise ValueError(f"{file}: the name must end in .yaml, .toml or .json")
    try:
        content = parsers[file.suffix.lower()](file.read_text(encoding="utf-8-sig"))
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{file}: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} must hold names with their values, got {content!r}")
    return content


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return "auto" if value is None else str(value)


def _assignments(values: dict[str, Any]) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in values.items()]


def apply_config(context: typer.Context, file: Path | None) -> Path | None:
    """A key that names a flag becomes that flag's default, and any other key is a setting."""
    if file is None:
        return None
    flags = {
        spelling.lstrip("-").replace("-", "_"): parameter
        for parameter in context.command.params
        for spelling in parameter.opts
        if parameter.name not in ("config", "changes", *_FLAGS_THAT_ARE_SETTINGS)
    }
    defaults: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for key, value in _read(file).items():
        name = key.lower().replace("-", "_")
        if value is None and name in (*flags, *_FLAGS_THAT_ARE_SETTINGS, "set", "settings"):
            continue
        if name in ("set", "settings") and isinstance(value, dict):
            settings |= value
        elif (flag := flags.get(name)) is None:
            settings[name] = value
        elif name == "seeds" and isinstance(value, list):  # without a comma, one seed is a count
            defaults[name] = _text(value) + ","
        elif not (flag.multiple or flag.nargs == -1):
            defaults[str(flag.name)] = _text(value)
        elif isinstance(value, dict):
            defaults[str(flag.name)] = _assignments(
                {k: v for k, v in value.items() if v is not None}
            )
        else:
            defaults[str(flag.name)] = [*map(str, value if isinstance(value, list) else [value])]
    context.default_map, context.meta[SETTINGS] = defaults, _assignments(settings)
    return file
