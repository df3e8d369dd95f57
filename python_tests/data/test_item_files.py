"""Item tables, vectors and knowledge graphs, in the forms in which they are published."""

import pandas as pd
import pytest

import mmrec_fast as mf
from mmrec_fast.data.io.items import open_items, read_items
from mmrec_fast.data.io.tables import reading
from mmrec_fast.data.options import DataOptions
from python_tests.data.logs import (
    ITEMS,
    plain_log,
    write,
)


def item_table(source, **keywords):
    options = DataOptions(items=source, **keywords)
    with reading(options.encoding) as reader:
        return read_items(reader, open_items(reader, options), options)


META = [
    {
        "asin": "a",
        "title": "Mo's hat",
        "description": ["Warm.", "Wool."],
        "categories": [["Hats", "Winter"]],
    },
    {"asin": "b", "title": "[REC]", "description": [], "categories": []},
]


@pytest.mark.parametrize("form", ["json", "python", "csv", "frame"])
def test_lists_in_cells(tmp_path, form):
    source = pd.DataFrame(META)
    if form == "csv":
        source.to_csv(source := tmp_path / "meta.csv", index=False)
    elif form != "frame":
        source = write(tmp_path / "meta.json", META if form == "json" else map(repr, META))
    table = item_table(source, text="description", entity="categories")
    assert (table.titles, table.texts) == ({"a": "Mo's hat", "b": "[REC]"}, {"a": "Warm. Wool."})
    assert table.entities == [("a", "3:hats"), ("a", "3:winter")]


def test_python_in_metadata_is_never_run(tmp_path):
    meta = write(
        tmp_path / "meta.json", [repr(META[0]), f"{{'asin': open({str(tmp_path / 'x')!r}, 'w')}}"]
    )
    with pytest.raises(ValueError, match="line 2: neither JSON nor a Python literal"):
        item_table(meta)
    assert not (tmp_path / "x").exists()


def test_quotes_escaped_by_a_backslash(tmp_path):
    lines = ['"ISBN";"Book-Title"', r'"01";"A \"Señor\"; two"', '"02";"Plain"']
    table = item_table(write(tmp_path / "books.csv", lines, "latin-1"), encoding="latin-1")
    assert table.titles == {"01": 'A "Señor"; two', "02": "Plain"}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("v0,v1,item", "{n},1.5,{item}"),
        ("0,1,item", "{n},1.5,{item}"),
        ("item_id:token\tgenre:token_seq\temb:float_seq", "{item}\ta b\t{n} 1.5"),
        ("item,embedding", "{item},[{n}.  1.5e+00]"),
    ],
)
def test_forms_of_vectors(tmp_path, header, row):
    vectors = write(
        tmp_path / "v.txt", [header, *(row.format(n=n, item=item) for n, item in enumerate(ITEMS))]
    )
    data = mf.load_dataset(plain_log(tmp_path), features={"x": vectors})
    assert data.modalities["x"].features.tolist() == [[n, 1.5] for n in range(8)]


@pytest.mark.parametrize(
    ("last", "items"), [("Total,28,12", 8), ("Total,3,1.5", 9), ("bundle,28,12", 9)]
)
def test_a_row_of_totals_is_no_item(tmp_path, last, items):
    rows = ["item,a,b", *(f"{item},{n},1.5" for n, item in enumerate(ITEMS)), last]
    data = mf.load_dataset(plain_log(tmp_path), features={"x": write(tmp_path / "v.csv", rows)})
    assert len(data.item_ids) == items


def test_content_that_matches_few_items_is_a_warning(tmp_path, warned):
    triples = pd.DataFrame({"head": [200, 1], "relation": "r", "tail": "x"})
    mf.load_dataset(plain_log(tmp_path), features={"x": {200: [1.0], 1: [2.0]}}, triples=triples)
    assert "the x features: found only 1 of the log's 8 items" in warned()
    assert "the triples: found only 1 of the log's 8 items" in warned()


def entity_count(data):
    return len(data.entities[1].unique())


def test_a_null_is_no_entity_and_other_columns_are_ignored(tmp_path):
    triples = pd.DataFrame(
        {"source": "wiki", "head": ITEMS, "relation": "by", "tail": ["x", "NULL"] * 4}
    )
    assert entity_count(mf.load_dataset(plain_log(tmp_path), triples=triples)) == 1


def test_an_entity_has_one_spelling(tmp_path):
    spellings = ["Caf\u00e9", "cafe\u0301", "\uff23af\u00e9", "CAF\u00c9"]
    items = pd.DataFrame({"item": ITEMS, "brand": [*spellings, "Cafe", "Cafe", "42", "42.0"]})
    assert entity_count(mf.load_dataset(plain_log(tmp_path), items=items, entity="brand")) == 3


def test_recboles_links(tmp_path):
    items = write(
        tmp_path / "s.item",
        ["item_id:token\tclass:token_seq", *(f"{i}\tall g{int(i) % 2}" for i in ITEMS)],
    )
    header = "head_id:token\trelation_id:token\ttail_id:token"
    triples = write(tmp_path / "s.kg", [header, *(f"m.{i}\tby\tm.p{int(i) % 4}" for i in ITEMS)])
    options = {"items": items, "entity": "class", "triples": triples}
    with pytest.raises(ValueError, match=r"the triples: .*none of the log's items.*entity_links"):
        mf.load_dataset(plain_log(tmp_path), **options)
    write(tmp_path / "s.link", ["item_id:token\tentity_id:token", *(f"{i}\tm.{i}" for i in ITEMS)])
    assert entity_count(mf.load_dataset(plain_log(tmp_path), **options)) == 3 + 4


def test_entity_numbers_are_not_item_ids_where_links_are_given(tmp_path, warned):
    triples = write(tmp_path / "kg.txt", [f"{198 + n}\tby\t{206 + n % 2}" for n in range(8)])
    links = write(tmp_path / "item2entity.txt", [f"{200 + n}\t{198 + n}" for n in range(8)])
    assert (
        entity_count(mf.load_dataset(plain_log(tmp_path), triples=triples, entity_links=links)) == 2
    )
    assert not warned()
    mf.load_dataset(plain_log(tmp_path), triples=triples)
    assert "Files that are not used: item2entity.txt" in warned()
