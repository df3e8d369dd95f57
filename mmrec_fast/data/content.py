"""All that is known of the items: their table, and vectors from every source."""

from dataclasses import dataclass, field

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.features.encoders import encode_images, encode_texts
from mmrec_fast.data.features.vectors import Vectors
from mmrec_fast.data.io.items import ItemTable, read_items
from mmrec_fast.data.io.tables import Reader, Table
from mmrec_fast.data.io.triples import read_triples
from mmrec_fast.data.io.vectors import read_vectors
from mmrec_fast.data.knowledge import NamedTriples
from mmrec_fast.data.options import DataOptions


@dataclass
class Content:
    table: ItemTable | None = None
    vectors: dict[str, Vectors] = field(default_factory=dict)
    triples: NamedTriples = field(default_factory=NamedTriples)

    def add(self, name: str, vectors: Vectors) -> None:
        if name in self.vectors:
            raise ValueError(f"the modality {name} is given twice")
        self.vectors[name] = vectors

    def encode(self, options: DataOptions) -> None:
        """Adds the table's texts and images. This is the slow part, so it comes after all checks."""
        if self.table is None:
            return
        for name, cells, encode, encoder in (
            ("text", self.table.texts, encode_texts, options.text_encoder),
            ("image", self.table.images, encode_images, options.image_encoder),
        ):
            if cells:
                columns = {"columns": list(options.text) if name == "text" else [options.image]}
                vectors = encode(cells, encoder, options.device)
                self.add(name, vectors._replace(encoder=(vectors.encoder or {}) | columns))


def read_content(reader: Reader, options: DataOptions, item_table: Table | None) -> Content:
    """`item_table` is from `open_items`."""
    named = (options.text, options.image, options.title, options.entity, options.keep_column)
    if item_table is None and any(named):
        raise ValueError(
            f"{option('text')}, {option('image')}, {option('entity')}, {option('title')} and "
            f"{option('keep_column')} name columns of an item table. Give it with {option('items')}."
        )
    content = Content(None if item_table is None else read_items(reader, item_table, options))
    row_ids = content.table.row_ids if content.table else None
    for name, source in options.features.items():
        content.add(name, read_vectors(reader, name, source, row_ids, options))
    if options.triples is not None:
        content.triples = read_triples(reader, options)
    return content
