"""Vectors for items that the model never trained, from their content."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast._runtime.pages import paged_rows
from mmrec_fast.data.dataset import Modality
from mmrec_fast.graph import Graph
from mmrec_fast.ops import spmm, topk

# Chosen by Recall@20 among held-out Last.fm artists.
_NEIGHBORS = 20
_SHARPNESS = 4
_PROBES = 2000  # trained items on which each modality is tried


class Anchors(NamedTuple):
    """The trained items that have one modality. Their features are centred, and scaled to length 1."""

    rows: Tensor
    mean: Tensor
    units: Tensor

    @classmethod
    def of(cls, modality: Modality, trained: Tensor) -> Self:
        rows = trained[modality.present_mask()[trained]]
        x = paged_rows(modality.features, rows)
        mean = torch.from_numpy(x.numpy().sum(0) / max(1, len(x))).float()
        return cls(rows, mean, normalize(x.sub_(mean), out=x))

    def mixture(self, units: Tensor, items: int, exclude: Graph | None = None) -> Graph:
        """Links each of `units` to its nearest anchors. A nearer anchor has more weight."""
        scores, nearest = topk(units, self.units, _NEIGHBORS, exclude)
        found = nearest >= 0
        weights = scores[found].double().clamp_min(1e-3) ** _SHARPNESS
        edges = (found.nonzero()[:, 0], self.rows[nearest[found]])
        return Graph.from_edges(*edges, (len(units), items), norm="row", values=weights)


@dataclass(frozen=True)
class Placement:
    """New items as mixtures of trained ones, by each modality. It can be applied to any item table."""

    mixtures: list[Graph]
    probes: list[tuple[Tensor, Graph]]  # some anchors, and each as a mixture of the others

    @classmethod
    def of(
        cls,
        anchors: Mapping[str, Anchors],
        new: Mapping[str, tuple[Tensor, Tensor]],
        shape: tuple[int, int],
    ) -> Self:
        """`new` gives, by modality, which new items have it and their features. `shape` is new × all."""
        mixtures, probes = [], []
        for name, (rows, x) in new.items():
            known = anchors[name]
            mixture = known.mixture(normalize(x - known.mean), shape[1])
            owners, columns = mixture.edges()
            mixtures.append(
                Graph.from_edges(rows[owners], columns, shape, norm=None, values=mixture.weights())
            )
            if len(new) > 1:
                tried = torch.arange(0, len(known.rows), 1 + len(known.rows) // _PROBES)
                itself = Graph.from_edges(
                    torch.arange(len(tried)), tried, (len(tried), len(known.rows)), norm=None
                )
                probes.append(
                    (known.rows[tried], known.mixture(known.units[tried], shape[1], itself))
                )
        return cls(mixtures, probes)

    def _trust(self, items: Tensor) -> list[float]:
        """For each modality, the share of trained vectors' variance that its mixtures explain, squared."""
        trusts = []
        for rows, mixture in self.probes:
            actual, predicted = (x.double().numpy() for x in (items[rows], spmm(mixture, items)))
            actual, predicted = (x - x.sum(0) / max(1, len(x)) for x in (actual, predicted))
            lengths = ((actual**2).sum() * (predicted**2).sum()) ** 0.5
            trusts.append(max(0.05, (actual * predicted).sum() / max(lengths, 1e-300)) ** 4)
        return trusts or [1.0]

    def placed(self) -> Tensor:
        """Which of the new items had any content."""
        return torch.stack([mixture.degrees() > 0 for mixture in self.mixtures]).any(0)

    def vectors(self, items: Tensor) -> Tensor:
        """The new items' rows. Those that are not `placed` are zero."""
        parts = list(zip(self._trust(items), self.mixtures, strict=True))
        total = torch.stack(
            [trust * (mixture.degrees() > 0).float() for trust, mixture in parts]
        ).sum(0)
        rows = torch.stack([trust * spmm(mixture, items) for trust, mixture in parts]).sum(0)
        return rows / total.clamp_min(1e-30)[:, None]
