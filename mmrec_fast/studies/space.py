"""The values that `tune` may give each setting."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from mmrec_fast.models import Settings
from mmrec_fast.models.parsing import as_flag_value


class Range(NamedTuple):
    low: float
    high: float


Space = dict[str, list | Range]

_NOT_COMPARABLE = {"stop_on": "it is the metric that ranks the trials"} | dict.fromkeys(
    ("time_terms", "sparse_term", "popularity_term", "refit"),
    "a trial is scored before it takes effect",
)


def parse_space(kind: type[Settings], given: Mapping[str, Any], fixed: dict[str, Any]) -> Space:
    """A list or "a,b,c" is those choices, and a pair or "low:high" a range. Every value is checked."""
    space: Space = {}
    for name, values in given.items():
        if name in fixed or name == "preset":
            raise ValueError(f"{name} cannot be searched" + " and set too" * (name in fixed))
        if name in _NOT_COMPARABLE:
            raise ValueError(f"{name} cannot be searched, since {_NOT_COMPARABLE[name]}")
        if isinstance(values, str):
            values = tuple(values.split(":")) if ":" in values else values.split(",")
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(
                f"{name} needs a list of choices or a (low, high) pair, got {values!r}"
            )
        checked = [getattr(kind.build(fixed | {name: value}), name) for value in values]
        if isinstance(values, list):
            space[name] = [as_flag_value(name, value) for value in dict.fromkeys(checked)]
        elif (
            len(checked) == 2
            and all(type(x) in (int, float) for x in checked)
            and checked[0] < checked[1]
        ):
            space[name] = Range(*checked)
        else:
            raise ValueError(f"a range of {name} must be two rising numbers, got {values!r}")
    return space


def grid(space: Space) -> list[dict[str, Any]]:
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def ask(space: Space, finished: list[dict[str, Any]], seed: int) -> Any:
    """Optuna's next trial. The study is made anew from the finished trials, so that a resumed
    study asks for the same trials as one that never stopped."""
    import optuna
    from optuna import distributions
    from optuna.trial import TrialState, create_trial

    def distribution(values: list | Range) -> Any:
        if not isinstance(values, Range):
            return distributions.CategoricalDistribution(values)
        kind: Any = (
            distributions.IntDistribution
            if isinstance(values.low, int)
            else distributions.FloatDistribution
        )
        return kind(*values, log=values.low > 0 and values.high >= 10 * values.low)

    kinds = {name: distribution(values) for name, values in space.items()}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(
            seed=(seed * 1_000_003 + len(finished)) % 2**32, n_startup_trials=6
        ),
        # Strong decay starts slowly, so only the worst quarter goes, and not at once.
        pruner=optuna.pruners.PercentilePruner(75, n_startup_trials=4, n_warmup_steps=5),
    )
    optuna.logging.set_verbosity(verbosity)
    for trial in finished:
        study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if trial["state"] == "finished" else TrialState.PRUNED,
                value=trial["score"],
                params=trial["values"],
                distributions=kinds,
                intermediate_values=dict(enumerate(trial["curve"], 1)),
            )
        )
    return study.ask(kinds)
