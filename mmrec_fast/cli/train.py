"""Commands that train."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mmrec_fast._runtime.launch import is_main_process
from mmrec_fast.cli import options as o
from mmrec_fast.cli.data_flags import Loader, with_data_flags
from mmrec_fast.cli.printing import print_metrics, print_table


@with_data_flags
def train(
    load: Loader,
    out: Annotated[Path, Option(help="The run folder to write.", show_default=False)],
    model: o.ModelName = o.DEFAULT_MODEL,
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

    where = {
        "out": out,
        "overwrite": overwrite,
        "resume": resume,
        "device": device,
        "memory_check": memory_check,
    }
    with reporting_termination():
        metrics = fit(model, lambda: load(model), **where, **settings).metrics  # type: ignore[arg-type]
    if not is_main_process():
        return
    print_metrics({name: metrics[name] for name in ("valid", "test")})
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
    from mmrec_fast.training import fit

    shop = generate_shop()
    sizes = "{users:,} shoppers, {items:,} items, {train:,} purchases".format(**shop.counts)
    print(f"A generated shop: {sizes} to learn from", flush=True)
    rec = fit(o.DEFAULT_MODEL, shop, out=out, overwrite=overwrite, device=device, epochs=10)
    popular = fit("popularity", shop, device="cpu")
    print_metrics({"SmoothGCN (test)": rec.metrics["test"], "popularity": popular.metrics["test"]})
    print()
    rows = []
    for user, items in enumerate(rec.recommend(shop.user_ids[:3], k=3).items):
        bought = [shop.item_ids[item] for item in shop.train[1, shop.train[0] == user][:3]]
        rows.append([shop.user_ids[user], ", ".join(bought), ", ".join(items)])
    print_table(["shopper", "bought, among others", "recommended"], rows)
