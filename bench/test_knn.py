from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import mmrec_fast as mf
from bench.cases import OURS, block_rows, tables


class Case(NamedTuple):
    items: int
    width: int
    copies: int = 0  # rows filled with the mean, as a missing image is; as many again are zero
    k: int = 10

    def __str__(self):
        copies = f", {self.copies:,} identical and {self.copies:,} zero rows" if self.copies else ""
        return f"{self.items:,} × {self.width:,}{copies}, k = {self.k}"


JOB = "exact kNN"
CONTENDERS = [OURS, "faiss", "blocked torch", "blocked torch, TF32"]
CASES = {
    "tiny": [Case(300, 32)],
    "cpu": [Case(7050, 384), Case(7050, 4096), Case(7050, 384, copies=2000)],
    "cpu full": [Case(70_500, 384), Case(70_500, 4096)],
    "sweep": [
        Case(60, 8),
        Case(500, 100),
        Case(3000, 3),
        Case(1000, 2000),
        Case(5000, 48, k=2),
        Case(4000, 200, k=200),
    ],
    "cuda": [Case(10_000, 384), Case(10_000, 4096), Case(100_000, 384)],
    "cuda full": [Case(1_000_000, 128)],
}


@pytest.fixture(scope="module")
def features(case, device):
    (x,) = tables([case.items], device, case.width)
    x[: 2 * case.copies : 2] = x.mean(0)
    x[1 : 2 * case.copies : 2] = 0
    return x


def test_knn(race, case, contender, features, device, request):
    def with_faiss():
        unit = F.normalize(features).numpy()
        return faiss.knn(unit, unit, case.k, metric=faiss.METRIC_INNER_PRODUCT)[0]

    def blocked():
        unit = F.normalize(features)
        return torch.cat(
            [
                (rows @ unit.T).topk(case.k).values
                for rows in unit.split(block_rows(len(unit), device))
            ]
        )

    if contender == ("faiss" if device.type == "cuda" else "blocked torch, TF32"):
        pytest.skip("not on this device")
    if contender == "faiss":
        faiss = pytest.importorskip("faiss")
        faiss.omp_set_num_threads(torch.get_num_threads())
    expected = (F.normalize(features[-50:]) @ F.normalize(features).T).topk(case.k).values
    if "TF32" in contender:
        torch.set_float32_matmul_precision("high")
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    scores = race(
        {OURS: lambda: mf.knn(features, case.k)[0], "faiss": with_faiss}.get(contender, blocked)
    )
    torch.testing.assert_close(torch.as_tensor(scores[-50:]), expected, rtol=0, atol=1e-3)
