"""Commands that train."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mmrec_fast as mf
from mmrec_fast._runtime.launch import is_main_process
from mmrec_fast.cli import options as o
from mmrec_fast.cli.data_flags import Loader, with_data_flags
from mmrec_fast.cli.printing import print_metrics, print_table


@with_data_flags
def train(
    load: Loader,
    out: Annotated[Path, Option(help="The run folder to write.", show_default=False)],
    model: Annotated[
        str | None, Option(help=f"{o.MODELS} [default: {o.DEFAULT_MODEL}]", show_default=False)
    ] = None,
    start_from: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Start from this run's settings and vectors."),
    ] = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    changes: o.Changes = None,
    resume: o.Resume = False,
    memory_check: o.MemoryCheck = True,
    overwrite: o.Overwrite = False,
    refit: Annotated[
        bool | None,
        Option(
            help="After evaluating, train again on all rows. [default: refit]", show_default=False
        ),
    ] = None,
) -> None:
    """Train a model, evaluate it and save the run."""
    settings = o.settings(changes, epochs=epochs, seed=seed, refit=refit)
    from mmrec_fast.training import fit
    from mmrec_fast.training.distributed import reporting_termination

    where: dict[str, Any] = {
        "protocol": load.protocol,
        "out": out,
        "overwrite": overwrite,
        "resume": resume,
        "device": device,
        "memory_check": memory_check,
    }
    start = start_from and mf.load(start_from, mapped=True)
    name = model or (start.model if start else o.DEFAULT_MODEL)
    if start:
        if model is None and ":" in name:  # a run folder must not choose what code is imported
            raise ValueError(
                f"{start_from} is of the model {name}. To import it, give it with --model."
            )
        load = replace(load, protocol=load.protocol or start.run.protocol)
    with reporting_termination():
        metrics = fit(
            name,
            load.for_models(name),
            start_from=start,
            **where,
            **settings,
        ).metrics
    if not is_main_process():
        return
    if start:
        print(f"Trained for {metrics['warm_start_epochs']} epochs on all the rows. Saved in {out}")
        return
    columns = {split: metrics[split] for split in ("valid", "test")}
    if baseline := metrics.get("baseline"):
        columns[f"{baseline['name']} (test)"] = baseline["test"]
    print_metrics(columns)
    if (baseline := metrics.get("baseline_with_repeats")) and baseline["test"]:
        ours, theirs = metrics["with_repeats"]["test"]["recall@20"], baseline["test"]["recall@20"]
        print(f"Test Recall@20 with repeat purchases: {ours:.4f}; {baseline['name']} {theirs:.4f}")
    if cold := metrics.get("cold"):
        peers = "content kNN {content_knn:.4f}; chance {chance:.4f}".format(**cold)
        print(f"Recall@20 among {cold['items']} cold items: {cold['recall@20']:.4f}; {peers}")
    best = f"Epoch {metrics['best_epoch']} was the best of {len(metrics['epochs'])}. "
    print(f"{best if metrics['epochs'] else ''}Saved in {out}")


def demo(
    out: Annotated[Path | None, Option(help="Save the run in this folder.")] = None,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Train on a generated shop, and print metrics and recommendations."""
    from mmrec_fast.data.shop import generate_shop
    from mmrec_fast.data.shop_catalogue import with_catalogue
    from mmrec_fast.training import fit

    shop = with_catalogue(generate_shop())
    sizes = "{users:,} shoppers, {items:,} items, {train:,} purchases".format(**shop.counts)
    print(f"A generated shop: {sizes} to learn from", flush=True)
    rec = fit(o.DEFAULT_MODEL, shop, out=out, overwrite=overwrite, device=device, epochs=10)
    baseline = rec.metrics["baseline"]
    print_metrics({"SmoothGCN (test)": rec.metrics["test"], baseline["name"]: baseline["test"]})
    print()
    rows = []
    for user, items in enumerate(rec.recommend(shop.user_ids[:3], k=3).items):
        bought = [shop.item_ids[item] for item in shop.train[1, shop.train[0] == user][:3]]
        rows.append([shop.user_ids[user], ", ".join(bought), ", ".join(items)])
    print_table(["shopper", "bought, among others", "recommended"], rows)
    folder = shlex.quote(str(out or "runs/demo"))
    steps = "" if out else f"mmrec-fast demo --out {folder} && "
    print(f"\nTo look at it in a browser: {steps}mmrec-fast serve {folder}")
