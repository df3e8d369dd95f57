"""Every model with ID tables follows itself on the ops' twins, learns, resumes and serves."""

from dataclasses import replace

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.features.co_occurrence import bought_together
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import MODELS, Ranker
from mmrec_fast.models.base import IdTable
from mmrec_fast.training.trainer import Trainer
from python_tests import twins
from python_tests.helpers import (
    assert_matches,
    fit_with_stops,
    tables_of,
    with_dislikes,
    with_knowledge,
)
from python_tests.plain_ops import on_plain_ops

RANKERS = [name for name, kind in MODELS.items() if issubclass(kind, Ranker)]
PUBLISHED = ["mmgcn", "grcn", "dualgnn", "slmrec", "lattice", "mgat", "cke", "kgcn", "kgat", "ckan"]
VARIANTS = [
    *RANKERS,
    *(f"{name} preset=paper" for name in PUBLISHED),
    "bpr loss=softmax",
    "bpr loss=bce l2=0.1",
    "lightgcn l2=0.1",
    "lightgcn l2=0.1 batch_size=16",
    "lightgcn loss=bce l2=0.1 batch_size=16",
    "lattice loss=bpr batch_size=16",
    "upgcn modal_loss_weight=0.1 batch_size=16",
    "freedom modal_loss_weight=0.1",
    "freedom modal_loss_weight=0.1 batch_size=16",
    "smoothgcn loss=bpr",
    "smoothgcn modalities=none",
    "smoothgcn together=0 layers=1",
    "upgcn modal_loss_weight=0.1 loss=bce",
    "upgcn preset=paper fusion=false",
    "upgcn preset=paper user_enhancement=none",
    "upgcn preset=paper modalities=text",
    "upgcn preset=paper modalities=none",
    "slmrec task=dropout",
    "slmrec task=masking loss=bce",
    "lattice modalities=text",
]


@pytest.fixture(scope="module")
def data(shop):
    audio = Modality("audio", torch.randn(80, 5, generator=torch.Generator().manual_seed(0)))
    return with_knowledge(replace(shop, modalities=shop.modalities | {"audio": audio}))


def data_for(variant, data):
    return with_dislikes(data) if "kgcn" in variant or "bce" in variant else data


def trainer_for(data, device, variant):
    name, *changes = variant.split()
    data, given = data_for(variant, data), dict(change.split("=") for change in changes)
    settings = MODELS[name].settings_type.build(
        {"width": 12, "batch_size": 128, "rounded_products": False} | given, data.protocol
    )
    return Trainer(MODELS[name], TrainingView.of(data), settings, device)


def losses_and_first_gradients(trainer, steps):
    losses, gradients, step = [], {}, trainer.optimizer.step

    def recording_step(*arguments):
        if not gradients:
            gradients.update({n: p.grad.clone() for n, p in trainer.model.named_parameters()})
        step(*arguments)

    trainer.optimizer.step, trainer.graph_runner = recording_step, None
    trainer.count = min(trainer.count, steps * trainer.step_size)
    trainer.train_epoch(1, lambda: losses.append(trainer.sums[0].item()))
    return losses, gradients


def assert_follows_its_twin(data, device, variant, steps):
    losses, gradients = losses_and_first_gradients(trainer_for(data, device, variant), steps)
    with on_plain_ops():
        expected = losses_and_first_gradients(trainer_for(data, device, variant), steps)
    assert losses == pytest.approx(expected[0], rel=2e-5)
    sizes = {name: float(gradient.abs().max()) for name, gradient in gradients.items()}
    # BPR cancels the bias of VBPR's and FREEDOM's projections, so rounding is all that they get.
    rounding = 1e-6 * max(sizes.values())
    for name, gradient in gradients.items():
        tolerance = 2e-4 * sizes[name] + rounding
        torch.testing.assert_close(gradient, expected[1][name], rtol=0, atol=tolerance)
    if variant.split()[0] in PUBLISHED:
        assert min(sizes.values()) > 1e-12, sizes


@pytest.mark.parametrize("variant", ["smoothgcn", "upgcn preset=paper", "grcn loss=bpr routing=1"])
def test_on_every_back_end(data, device, variant):
    assert_follows_its_twin(data, device, variant, steps=3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant(data, real_device, variant):
    assert_follows_its_twin(data, real_device, variant, steps=6)


def test_a_subclass_gets_whole_tables_unless_it_asks_for_rows(data):
    heights = []

    class Watching(MODELS["lightgcn"]):
        def ranking_loss(self, output, batch, seed):
            heights.append(len(output.users))
            return super().ranking_loss(output, batch, seed)

    mf.fit(Watching, data, epochs=1, batch_size=64, refit=False)
    assert set(heights) == {data.shape[0]}
    assert not Watching.by_columns


def test_a_table_of_other_rows_than_were_asked_for_is_refused(data):
    class OneTooMany(Ranker):
        def forward(self, rows=None):
            return mf.models.Output(self.users.weight[: len(rows.users) + 1], self.items.weight)

    with pytest.raises(ValueError, match="rows that it was asked for"):
        mf.fit(OneTooMany, data, batch_size=16, device="cpu")


def test_a_loss_has_its_whole_gradient_outside_a_trainer(data):
    """A trainer adds the gradients of looked-up rows itself."""
    ours, expected = (trainer_for(data, torch.device("cpu"), "bpr l2=1") for _ in range(2))
    batch = ours.examples[:, :50]
    expected._backward(expected.model.loss(batch, ours.seed), 50)
    gradients = torch.autograd.grad(ours.model.loss(batch, ours.seed), [*ours.model.parameters()])
    torch.testing.assert_close(gradients, [p.grad for p in expected.model.parameters()])


@pytest.mark.parametrize("name", RANKERS)
def test_a_twin_runs_none_of_our_differentiable_kernels(data, name, monkeypatch):
    trainer, kernels, run = trainer_for(data, torch.device("cpu"), name), set(), native.Backend._run

    def recording(self, kernel, *arguments):
        kernels.add(kernel)
        return run(self, kernel, *arguments)

    monkeypatch.setattr(native.Backend, "_run", recording)
    with on_plain_ops():
        trainer.train_epoch(1)
    building_graphs = {"knn", "measure_rows", "scale_edges", "prune_edges"}
    assert kernels <= {"sample_negatives", "sample_neighbors", *building_graphs}


@pytest.mark.parametrize("name", [name for name in RANKERS if MODELS[name].has_tables])
def test_each_model_beats_popularity_and_serves_from_its_folder(data, tmp_path, name):
    quick = {"epochs": 12, "width": 16, "batch_size": 128, "table_learning_rate": 0.02}
    rec = mf.fit(name, data, out=tmp_path / "run", **quick)
    floor = mf.fit("popularity", data).metrics["test"]["recall@10"]
    assert rec.metrics["test"]["recall@10"] > 1.2 * floor
    loaded = mf.load(tmp_path / "run")
    assert loaded.recommend("shopper-3").items == rec.recommend("shopper-3").items
    assert len(loaded.recommend_for(data.item_ids[:2]).items[0]) == 10
    loaded.export(tmp_path / "top.csv", 3)
    assert len((tmp_path / "top.csv").read_text().splitlines()) == 1 + 3 * len(data.user_ids)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_job_that_is_stopped_after_every_epoch_ends_the_same(data, tmp_path, monkeypatch, name):
    options = {"epochs": 3, "width": 8, "batch_size": 256, "device": "cpu"}
    whole = mf.fit(name, data_for(name, data), **options)
    resumed, stops = fit_with_stops(
        monkeypatch, name, data_for(name, data), out=tmp_path / "run", **options
    )
    assert stops == 3
    assert resumed.metrics["test"] == whole.metrics["test"]
    torch.testing.assert_close(resumed.run.weights, whole.run.weights, rtol=0, atol=0)


def with_cold_items(data):
    """Items 70 to 79 have features and entities, but no training like."""
    is_cold = data.train[1] >= 70
    return replace(data, train=data.train[:, ~is_cold], test=data.train[:, is_cold])


@pytest.mark.parametrize("name", ["cke", "kgat", "ckan"])
def test_a_model_of_the_knowledge_graph_places_cold_items_by_their_content(data, name):
    rec = mf.fit(name, with_cold_items(data), epochs=2, width=8, refit=False)
    features = {key: modality.features[75:76] for key, modality in data.modalities.items()}
    rec.add_items(["the same again"], features=features)
    torch.testing.assert_close(rec.item_embeddings[75], rec.item_embeddings[-1])
    rec.add_items([data.item_ids[76]], features=features, update=True)
    torch.testing.assert_close(rec.item_embeddings[75], rec.item_embeddings[76])


def test_a_cold_item_that_cannot_be_placed_keeps_its_row_only_if_it_has_entities(data):
    only_cold = replace(data.modalities["audio"], present=torch.arange(80) >= 70)
    cold = replace(
        with_cold_items(data),
        modalities={"audio": only_cold},
        entities=data.entities[:, data.entities[0] < 75],
    )
    tables = mf.fit("cke", cold, epochs=1, width=8, refit=False).tables
    expected = [True] * 5 + [False] * 5
    assert tables.known_items[70:].tolist() == tables.items[70:].any(1).tolist() == expected


@pytest.mark.parametrize("name", [name for name in PUBLISHED if name != "kgcn"])
def test_l2_reaches_every_id_table(data, name):
    model = trainer_for(data, torch.device("cpu"), name).model
    rows = torch.arange(3)
    sum(table.sum() for table in model.id_rows(rows, rows)).backward()
    missed = {
        path
        for path, table in model.named_modules()
        if isinstance(table, IdTable) and table.weight.grad is None
    }
    assert missed <= {"relations", "user_confidence", "item_confidence"}


@pytest.mark.parametrize("name", ["mmgcn", "kgat"])
def test_a_model_for_one_process_says_so_before_it_reads_data(name, monkeypatch):
    for variable, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "localhost"}.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=f"{name} cannot train over several processes"):
        mf.fit(name, "no such file")


def test_smoothgcns_graph_is_the_one_in_the_docs(shop):
    model = trainer_for(shop, torch.device("cpu"), "smoothgcn").model
    count = shop.shape[1]

    def matrix(lists, power=0.0):
        weights = torch.arange(1, lists.shape[1] + 1).double().pow(-power) * (lists >= 0)
        return torch.zeros(count, count).double().scatter_add(1, lists.clamp_min(0), weights)

    def by_rows(a):
        return a / a.sum(1, keepdim=True)

    def sym(a):
        scales = (a + a.T).sum(1).clamp_min(1e-30).rsqrt()
        return scales[:, None] * (a + a.T) * scales

    image, text = (twins.knn(m.features.double(), 10)[1] for m in shop.modalities.values())
    S = 0.1 * by_rows(matrix(image, 0.5)) + 0.9 * by_rows(matrix(text, 0.5))
    C = matrix(bought_together(mf.Graph.from_pairs(shop.train, shop.shape, norm=None), 20))
    G = sym(S) + 0.3 * by_rows(matrix(image) * matrix(text)) + 0.6 * sym(C)
    assert_matches(model.smooth.graph.to_torch().to_dense(), torch.eye(count) + 2 * G)


def test_lattices_sparse_item_graph_is_the_dense_one(shop):
    model = trainer_for(shop, torch.device("cpu"), "lattice").model

    def dense_graph(x):
        cosines, nearest = twins.knn(x.detach().double(), 10, dtype=torch.float64)
        kept = torch.zeros(len(x), len(x)).double().scatter(1, nearest, cosines.relu())
        return kept * (kept.sum(1)[:, None] * kept.sum(1)).rsqrt()

    expected = sum(
        share * (0.9 * dense_graph(project.features) + 0.1 * dense_graph(project()))
        for share, project in zip((0.1, 0.9), model.projections, strict=True)
    )
    assert_matches(model.item_graph().detach().to_torch().to_dense(), expected)


def test_kgats_attention_is_that_of_each_triple_alone(data):
    model = trainer_for(data, torch.device("cpu"), "kgat").model.double().requires_grad_(False)
    nodes, (heads, relations, tails) = 30 * model.nodes(), model.transr.triples
    W, shifts = model.transr.matrices[relations], model.transr.relations[relations]
    head, tail = ((nodes[end, None] @ W)[:, 0] for end in (heads, tails))
    scores = torch.full((len(nodes),) * 2, -torch.inf).double()
    scores[heads, tails] = (tail * (head + shifts).tanh()).sum(1)
    got = model.attention(nodes, model.transr).to_torch(torch.float64).to_dense()
    assert_matches(got, scores.softmax(1).nan_to_num())


def test_popularity_offers_the_most_liked(shop, tmp_path):
    mf.fit("popularity", shop, table_decay="auto", out=tmp_path / "run")
    top = mf.load(tmp_path / "run").recommend("shopper-0", 5, include_seen=True)
    assert top.scores[0] == shop.train[1].bincount().topk(5).values.tolist()


def test_freedom_prunes_anew_each_epoch_and_scores_with_every_edge(shop):
    trainer = trainer_for(shop, torch.device("cpu"), "freedom")
    graphs = []
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
        graphs.append(trainer.model.pruned)
    assert graphs[0].nnz == graphs[1].nnz == round(0.2 * shop.train.shape[1])
    assert not torch.equal(graphs[0].indices, graphs[1].indices)
    tables = (trainer.model.users.weight, trainer.model.items.weight)
    assert torch.equal(
        tables_of(trainer)[0], mf.propagate_bipartite(trainer.model.graph, *tables)[0]
    )


@pytest.mark.parametrize("name", ["vbpr", *PUBLISHED])
def test_a_model_says_what_content_it_needs(shop, name):
    with pytest.raises(ValueError, match=f"{name} needs (item features|a knowledge graph)"):
        mf.fit(name, data_for(name, replace(shop, modalities={})))
