"""Which nvcc a build takes, and what it says when it has none."""

import pytest

from build_backend import nvcc

REJECTION = "host_config.h:143:2: error: #error -- unsupported GNU version! gcc later than 13"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """machine(...) sets up a driver or none, and perhaps a script that plays nvcc."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDACXX", "CUDA_PATH", "CUDAHOSTCXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(nvcc, "wheel_nvcc", lambda: None)

    def set_up(option="auto", driver=True, release=None, rejects_host=False, newer_codes=""):
        monkeypatch.setenv("MMREC_FAST_CUDA", option)
        monkeypatch.setattr(nvcc, "has_driver", lambda: driver)
        if release is None:
            return
        (script := tmp_path / "nvcc").write_text(f"""#!/bin/sh
case "$*" in
  --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
  --list-gpu-code) echo sm_75 sm_80 sm_86 sm_90 {newer_codes} ;;
  *"-ccbin g++-12"*) ;;
  *) echo "{REJECTION}" >&2; exit {int(rejects_host)} ;;
esac
""")
        script.chmod(0o755)

    return set_up


@pytest.mark.parametrize(
    ("facts", "fetches"),
    [
        ({}, True),
        ({"release": "11.8"}, True),
        ({"release": "12.4", "rejects_host": True}, True),
        ({"option": "1", "driver": False}, True),
        ({"release": "12.4"}, False),
        ({"option": "1", "release": "12.4"}, False),
        ({"option": "0"}, False),
        ({"driver": False}, False),
        ({"driver": False, "release": "11.8"}, False),
    ],
)
def test_the_compiler_is_fetched_only_where_it_is_needed(machine, facts, fetches):
    machine(**facts)
    assert nvcc.wheels_needed() == (nvcc.WHEELS if fetches else [])


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"option": "0", "release": "13.0"}, "MMREC_FAST_CUDA=0"),
        ({"driver": False}, "no NVIDIA driver and no nvcc"),
        ({}, "leave out --no-build-isolation"),
        ({"release": "11.8"}, "from CUDA 11.8.*12 or later"),
        ({"release": "12.4", "rejects_host": True}, "unsupported GNU version.*Set CUDAHOSTCXX"),
    ],
)
def test_a_cpu_build_has_its_reason(machine, facts, reason):
    machine(**facts)
    with pytest.raises(nvcc.NoCudaError, match=reason):
        nvcc.usable_nvcc()


def test_another_host_compiler_is_the_cure_and_old_toolkits_skip_blackwell(machine, monkeypatch):
    machine(release="12.4", rejects_host=True)
    monkeypatch.setenv("CUDAHOSTCXX", "g++-12")
    assert nvcc.usable_nvcc().architectures() == "75-real;80-real;90"


def test_a_new_toolkit_builds_for_blackwell_too(machine):
    machine(release="13.0", newer_codes="sm_100 sm_110 sm_120")
    assert nvcc.usable_nvcc().architectures() == "75-real;80-real;90;100-real;120-real"


def test_the_wheels_compiler_is_found_only_where_it_is(tmp_path, monkeypatch):
    root = tmp_path / "build-environment" / "nvidia" / "cu13"
    (root / "bin").mkdir(parents=True)  # torch's own wheels make this folder too
    monkeypatch.setattr("sys.path", [str(tmp_path), str(root.parents[1])])
    assert nvcc.wheel_nvcc() is None
    (root / "bin" / "nvcc").touch()
    assert nvcc.wheel_nvcc() == nvcc.Nvcc(str(root / "bin" / "nvcc"), root / "lib")


def test_a_mistyped_option_is_refused(machine):
    machine(option="yes")
    with pytest.raises(SystemExit, match="must be auto, 1 or 0"):
        nvcc.wheels_needed()
