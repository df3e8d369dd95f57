"""`pytest` runs python_tests/, and `pytest --benchmark` runs bench/."""

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("mmrec-fast")
    group.addoption("--benchmark", action="store_true", help="Time each op beside its peers.")
    group.addoption("--bench-device", default="cpu", help="cpu or cuda.")
    group.addoption(
        "--bench-scale",
        choices=["tiny", "default", "full", "sweep"],
        default="default",
        help="tiny only shows that the benchmarks run; full adds cases that take minutes; "
        "sweep has other sizes, widths and degrees.",
    )
    group.addoption(
        "--bench-table", metavar="FILE", help="Also write the ratios here, as Markdown."
    )
    group.addoption("--bench-movies", metavar="FILE", help="MovieLens movies, for graph attention.")


def pytest_configure(config):
    if config.getoption("benchmark") and config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = [str(config.rootpath / "bench")]
