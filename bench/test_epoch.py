import itertools

from bench.cases import OURS, Counts, Size
from bench.jobs import DENSE, PLAIN, Job, every_model, published_baselines, trainer_for

JOB = "an epoch"
CONTENDERS = [OURS, PLAIN, "PyG", DENSE]
WIDE = [Job(name, Size(1), 4096) for name in ("upgcn preset=paper", "freedom")]
OTHER_SIZE = Counts(21_000, 10_000, 150_000)
CASES = {
    "tiny": [*every_model(Size(0.02)), *published_baselines(Size(0.02))],
    "cpu": [
        *every_model(Size(1))[:-1],
        *WIDE,
        Job("upgcn preset=paper", OTHER_SIZE, 512, 384),
        Job("upgcn preset=paper", OTHER_SIZE, 2048, 768),
        Job("crmman", Size(0.25)),
        *published_baselines(Size(1)),
    ],
    "sweep": [
        *every_model(Size(0.05)),
        Job("upgcn preset=paper width=48 layers=3", Size(0.4, 1.6), 100),
    ],
    "cuda": [*WIDE, *every_model(Size(1))[2:5]],
}


def test_epoch(race, case, contender, device):
    trainer, epochs = trainer_for(case, contender, device)[0], itertools.count(1)
    assert 0 < race(lambda: trainer.train_epoch(next(epochs))) < 20
