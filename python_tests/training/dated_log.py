"""A generated log with all that the terms are for: fashions, sequels and repeat purchases."""

import numpy as np
import pandas as pd

SMALL = {"width": 8, "epochs": 6, "table_decay": 1}
# A third of the steps, for the tests that do not judge how good a model is.
QUICK = SMALL | {"batch_size": 600, "table_learning_rate": 0.1, "averaging": 0.8}


def dated_log(users=600, items=150, rows=5000, seed=0):
    generator, bought, log = np.random.default_rng(seed), {}, []
    for time in range(rows):
        user, draw = int(generator.integers(users)), generator.random()
        own = bought.setdefault(user, [])
        if own and draw < 0.25:
            item = own[generator.integers(len(own))]
        elif own and draw < 0.5:
            item = (own[-1] + 7) % items
        elif draw < 0.8:
            item = (time // 300 * 9 + int(generator.integers(4))) % items
        else:
            item = int(generator.integers(items))
        own.append(item)
        log.append((user, item, time))
    return pd.DataFrame(log, columns=["user", "item", "time"])


def with_ages(log):
    """For a log in order of time: what each row counts for, and the share of that which comes later."""
    counts = log.user.value_counts()
    share = (counts.quantile(0.99, interpolation="lower") / log.user.map(counts)).clip(upper=1)
    return log.assign(share=share, age=1 - share.cumsum() / share.sum())
