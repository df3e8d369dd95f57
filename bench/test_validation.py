from bench.cases import OURS, Size
from bench.jobs import PLAIN, Job, every_model, trainer_for
from bench.plain import blocked_topk
from mmrec_fast.evaluation import make_evaluator, ranking
from python_tests.helpers import tables_of

JOB = "validation"
CONTENDERS = [OURS, PLAIN]
CASES = {
    "tiny": every_model(Size(0.02)),
    "cpu": [*every_model(Size(1))[1:], Job("freedom", Size(1), 4096)],
    "cuda": every_model(Size(1))[2:3],
}


def test_validation(race, case, contender, device, monkeypatch):
    trainer, data = trainer_for(case, contender, device)
    validate = make_evaluator(data.splits, data.shape, ["valid"], device=device)
    if contender == PLAIN:
        monkeypatch.setattr(ranking, "topk", blocked_topk)
    assert (
        0
        <= race(lambda: validate(*tables_of(trainer), [20]))["valid"][validate.stopping_metric]
        < 0.9
    )
