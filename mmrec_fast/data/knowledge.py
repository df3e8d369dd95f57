"""The items' entities and the knowledge graph's triples, from names to numbers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Attributes = Sequence[tuple[str, str]]  # pairs of an item and "column:value", from the item table


@dataclass(frozen=True)
class NamedTriples:
    """The rows of a table of head, relation and tail."""

    rows: Sequence[Sequence[str]] = field(default_factory=list)
    # Each entity's items. Without these links, an entity is the item that has its ID.
    links: Mapping[str, Sequence[str]] | None = None

    def items_of(self, entity: str) -> Sequence[str]:
        return (entity,) if self.links is None else self.links.get(entity, ())

    def attributes(self) -> list[tuple[str, str]]:
        """Each possible item at one end of a triple, with the relation and the other end."""
        return [
            (item, attribute)
            for head, relation, tail in self.rows
            for end, attribute in ((head, f"{relation}>{tail}"), (tail, f"{relation}<{head}"))
            for item in self.items_of(end)
        ]


def _columns(rows: Iterable[tuple[int, ...]], height: int) -> Tensor:
    return torch.tensor([*rows], dtype=torch.int64).reshape(-1, height).T.contiguous()


def numbered_entities(attributes: Attributes, item_ids: list[str]) -> Tensor:
    """`Dataset.entities`."""
    items = {item: number for number, item in enumerate(item_ids)}
    pairs = sorted({(entity, items[item]) for item, entity in attributes if item in items})
    names: dict[str, int] = {}
    numbered = [(item, names.setdefault(entity, len(names))) for entity, item in pairs]
    if attributes:
        log.info(
            "%s items have %s entities",
            f"{len({item for item, _ in numbered}):,}",
            f"{len(names):,}",
        )
    return _columns(numbered, 2)


def numbered_triples(attributes: Attributes, triples: NamedTriples, item_ids: list[str]) -> Tensor:
    """`Dataset.triples`. Each column of the item table is one more relation."""
    items = {item: number for number, item in enumerate(item_ids)}
    others: dict[tuple[str, str], int] = {}
    relations: dict[tuple[str, str], int] = {}

    def other_entity(source: str, name: str) -> int:
        return others.setdefault((source, name), len(items) + len(others))

    def nodes(entity: str) -> list[int]:
        linked = [items[item] for item in triples.items_of(entity) if item in items]
        return linked or [other_entity("triples", entity)]

    # In sorted order, so that the numbers do not depend on the order of a file's rows.
    found = set()
    for item, entity in sorted(pair for pair in attributes if pair[0] in items):
        relation = relations.setdefault(("table", entity.partition(":")[0]), len(relations))
        found.add((items[item], relation, other_entity("table", entity)))
    for head_name, relation_name, tail_name in sorted(map(tuple, triples.rows)):
        relation = relations.setdefault(("triples", relation_name), len(relations))
        heads, tails = nodes(head_name), nodes(tail_name)
        # Items that share an entity each get its triples, but are not all paired with each other.
        found |= {(head, relation, tails[0]) for head in heads}
        found |= {(heads[0], relation, tail) for tail in tails}
    return _columns(sorted(found), 3)
