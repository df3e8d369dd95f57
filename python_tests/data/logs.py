"""A small log, and ways to write it, for the tests of awkward files."""

import json

from python_tests.helpers import named_splits

# Nine users each buy five of eight items, on days that interleave the users.
ROWS = [(user + 1, 200 + (user + 3 * n) % 8, 9 * n + user) for user in range(9) for n in range(5)]
PAIRS = {(str(user), str(item)) for user, item, _ in ROWS}
ITEMS = [str(item) for item in range(200, 208)]
NEW_YEAR = 1_704_067_200


def write(path, lines, encoding="utf-8"):
    text = [line if isinstance(line, str) else json.dumps(line) for line in lines]
    path.write_text("\n".join(text) + "\n", encoding=encoding)
    return path


def csv_log(path, header, row, extra=()):
    """`row` makes a line from a user, an item and a day."""
    return write(path, [*([header] if header else []), *(row(*r) for r in ROWS), *extra])


def plain_log(folder):
    return csv_log(folder / "log.csv", "user,item", lambda user, item, _: f"{user},{item}")


def likes(data):
    splits = named_splits(data)
    return splits["train"] | splits["valid"] | splits["test"]


def assert_split_by_day(data):
    days = {(str(user), str(item)): day for user, item, day in ROWS}
    assert data.split == "time"
    assert {name: {days[p] for p in pairs} for name, pairs in named_splits(data).items()} == {
        "train": {*range(36)},
        "valid": {*range(36, 40)},
        "test": {*range(40, 45)},
        "seen": set(),
    }
