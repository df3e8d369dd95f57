"""Faults to plant in the CUDA sources: each barrier left out, and some indices put off by one.

All are compiled into the emulated library, where `emulator::mutation` switches one of them on by its
number. At 0, as in every other test, the kernels are the real ones.
"""

import itertools
import re
import shutil
from typing import NamedTuple

from python_tests.emulator.build import CSRC

BARRIER = re.compile(r"(__syncthreads|__syncwarp|wait_copies<[^>]*>)\(\)(?=;)")
# A file, a whole expression in it, and what takes that expression's place.
OFF_BY_ONE = [
    ("propagate.cu", "edges.end - 1", "edges.end"),
    ("reduce_rows.cuh", "number >= plan.short_count", "number > plan.short_count"),
    ("reduce_rows.cuh", "other < piece.count", "other <= piece.count"),
    ("reduce_rows.cuh", "part.arrivals[first_slot] = 0", "part.arrivals[first_slot] += 0"),
    ("gat.cu", "lesser(first + kInFlight, edges.end)", "lesser(first + kInFlight + 1, edges.end)"),
    ("rows.cu", "warp_number() < job.count()", "warp_number() <= job.count()"),
    ("bpr.cu", "b >= triples.count", "b > triples.count"),
    ("scatter.cuh", "term < terms.count()", "term <= terms.count()"),
    ("scatter.cuh", "lane < warp", "lane <= warp"),
    ("topk.cu", "item < search.items.rows", "item <= search.items.rows"),
    ("topk.cu", "wait_copies<kStages - 2>()", "wait_copies<kStages - 1>()"),
    ("shortlist.cuh", "j < count", "j <= count"),
]


class Mutation(NamedTuple):
    number: int  # from 1
    file: str
    line: int
    start: int  # of `old` in the file
    old: str
    new: str

    def __str__(self):
        return f"{self.file}:{self.line} {self.old} becomes {self.new}"


def find_mutations():
    numbers = itertools.count(1)
    for path in sorted(CSRC.glob("cuda/*")):
        text = path.read_text()
        edits = [(found.start(), found[0], "void()") for found in BARRIER.finditer(text)]
        edits += [(text.index(old), old, new) for file, old, new in OFF_BY_ONE if file == path.name]
        for start, old, new in sorted(edits):
            line = text.count("\n", 0, start) + 1
            yield Mutation(next(numbers), path.name, line, start, old, new)


MUTATIONS = list(find_mutations())


def write_mutable_sources(folder):
    """Copies csrc to `folder`, with a run-time choice in place of each mutated expression."""
    shutil.copytree(CSRC, folder)
    # From the end of each file, so that an edit moves none of those to come.
    places = itertools.groupby(reversed(MUTATIONS), key=lambda m: (m.file, m.start, m.old))
    for (file, start, old), mutations in places:
        choices = "".join(f"emulator::mutation == {m.number} ? ({m.new}) : " for m in mutations)
        path = folder / "cuda" / file
        text = path.read_text()
        path.write_text(f"{text[:start]}({choices}({old})){text[start + len(old) :]}")
