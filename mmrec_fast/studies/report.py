"""A comparison's statistics, and its table and chart."""

import csv
import io
import logging
import re
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrec_fast._runtime.extras import how_to_install, is_installed

log = logging.getLogger(__name__)

_SHOWN = ("recall@10", "recall@20", "ndcg@10", "ndcg@20", "recall@20 with repeats", "auc")


def paired_p(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The p-value of the two-sided paired t-test."""
    from scipy.stats import ttest_rel

    if len(ours) < 2 or np.array_equal(ours, theirs):
        return 1.0
    return float(ttest_rel(ours.astype(np.float64), theirs.astype(np.float64)).pvalue)


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """Holm's correction for testing several at once."""
    corrected, floor = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        corrected[name] = floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[name]))
    return corrected


@dataclass(frozen=True, repr=False)
class Comparison:
    """One row per model, best first by the test `metric`. Each figure has a mean under its own name
    and a standard deviation under name + "_sd", which is None for one seed."""

    metric: str
    rows: list[dict[str, Any]]

    def markdown(self) -> str:
        def cell(row: dict[str, Any], name: str, digits: str) -> str:
            spread = row[f"{name}_sd"]
            return f"{row[name]:{digits}}" + ("" if spread is None else f" ± {spread:{digits}}")

        names = [name for name in _SHOWN if name in self.rows[0]]
        lines = [
            ["model", *names, "p", "coverage", "seconds"],
            ["---"] + ["--:"] * (len(names) + 3),
        ]
        for row in self.rows:
            label = re.sub(r"([\\|*`<>\[\]&~$])", r"\\\1", " ".join(row["model"].split()))
            p = "best" if row["p"] is None else "< 0.001" if row["p"] < 0.001 else f"{row['p']:.3f}"
            figures = (cell(row, name, ".4f") for name in names)
            coverage = "" if row["coverage"] is None else f"{row['coverage']:.1%}"
            lines.append([label, *figures, p, coverage, cell(row, "seconds", ".1f")])
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return (
            f"{table}\nTest figures: the mean ± standard deviation of {self.rows[0]['seeds']} seed(s). "
            f"p is from a paired t-test over users against the best {self.metric}, with Holm's "
            "correction. Coverage is the share of the catalogue in any user's top 20. Seconds count "
            "training and validation epochs, any search included.\n"
        )

    def __repr__(self) -> str:
        return self.markdown()

    def _repr_markdown_(self) -> str:
        """What a notebook shows."""
        return self.markdown()

    def csv(self) -> str:
        writer = csv.DictWriter(text := io.StringIO(), self.rows[0])
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue()

    def chart(self) -> bytes | None:
        """A PNG of accuracy against time, or None without matplotlib."""
        if not is_installed("matplotlib"):
            log.warning("There is no chart without matplotlib. %s", how_to_install("matplotlib"))
            return None
        from matplotlib.figure import Figure
        from matplotlib.ticker import ScalarFormatter

        figure = Figure(figsize=(8, 4.2), layout="constrained")
        axes = figure.subplots()
        for number, row in enumerate(self.rows):
            point = (row["seconds"], row[self.metric], row[f"{self.metric}_sd"], row["seconds_sd"])
            label = row["model"].replace("$", r"\$")
            axes.errorbar(*point, fmt="osD^vPX"[number % 7], capsize=3, label=label, clip_on=False)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.set(xlabel="seconds of training", ylabel=f"test {self.metric}")
        axes.set_xlim(0, max(1, 1.5 * max(row["seconds"] for row in self.rows)))
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
        return picture.getvalue()


def summarise(results: dict[str, list[dict[str, Any]]]) -> Comparison:
    """Summarises each model's runs. A user's figure is first averaged over the seeds."""
    metric = next(iter(results.values()))[0]["paired"]
    rows: list[dict[str, Any]] = []
    for label, runs in results.items():
        figures = [
            run["test"] | {name: run[name] for name in ("coverage", "seconds")} for run in runs
        ]
        rows.append({"model": label, "seeds": len(runs), "p": None})
        for name in figures[0]:
            values = [run[name] for run in figures]
            mean = None if None in values else statistics.fmean(values)
            spread = statistics.stdev(values) if len(runs) > 1 and mean is not None else None
            rows[-1] |= {name: mean, f"{name}_sd": spread}
    rows.sort(key=lambda row: -row[metric])
    users = {label: np.mean([run["users"] for run in runs], 0) for label, runs in results.items()}
    best = users.pop(rows[0]["model"])
    corrected = holm({label: paired_p(theirs, best) for label, theirs in users.items()})
    return Comparison(metric, [row | {"p": corrected.get(row["model"])} for row in rows])
