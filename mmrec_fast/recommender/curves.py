"""Learning curves as a picture."""

import io
from typing import Any

from mmrec_fast._runtime.extras import is_installed


def learning_curves(metrics: dict[str, Any]) -> bytes | None:
    """A PNG of the loss and the validation metric by epoch, or None without matplotlib or epochs."""
    if not is_installed("matplotlib") or not metrics["epochs"]:
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    history = metrics["epochs"]
    names = ["loss", *(name for name in history[0] if name == "auc" or "@" in name)]
    figure = Figure(figsize=(4.5 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot([row["epoch"] for row in history], [row[name] for row in history], marker=".")
        axes.axvline(metrics["best_epoch"], color="grey", linestyle="--", label="best epoch")
        axes.set(xlabel="epoch", title="training loss" if name == "loss" else f"validation {name}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()
