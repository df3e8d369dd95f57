"""Builds, tests, sanitizes and benchmarks on a GPU, offline: python bench/gpu_check.py

The tests include whole jobs: ten models against the CPU's losses, a kill and a resume, and NCCL.
Logs, each training step's kernels and the table of ratios go to --out. A failed step does not stop
the later ones, and the time limits add up to under eight minutes.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
BUILD_SECONDS, TEST_SECONDS, PROFILE_SECONDS, BENCHMARK_SECONDS = 90, 150, 35, 180
SMALL_CASES = [
    "python_tests/ops/test_promises.py::test_the_self_test_passes_and_can_fail",
    "python_tests/ops/test_propagate.py::test_hubs",
    "python_tests/ops/test_propagate.py::test_every_dtype_is_rounded_once",
    "python_tests/ops/test_propagate.py::test_learned_values_and_layer_weights",
    "python_tests/ops/test_topk.py::test_masked",
    "python_tests/ops/test_knn.py::test_identical_and_zero_rows",
    "python_tests/ops/test_edges.py::test_several_hubs_among_short_rows",
    "python_tests/ops/test_gat.py::test_heads_and_widths",
    "python_tests/ops/test_gat.py::test_rows_of_several_pieces",
    "python_tests/ops/test_softmax.py::test_against_the_twin",
    "python_tests/ops/test_softmax.py::test_hubs",
    "python_tests/ops/test_modal_attention.py::test_modal_attention",
    "python_tests/ops/test_bpr.py::test_loss_and_gradients",
    "python_tests/ops/test_bpr.py::test_a_bestseller_and_a_heavy_user",
]


def run(
    name: str, command: list, seconds: int, environment: dict[str, str], out: Path, folder: Path
) -> bool:
    started = time.perf_counter()
    with (out / f"{name}.log").open("w") as log:
        try:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            verdict = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            verdict = "ran out of time"
        except FileNotFoundError:
            verdict = f"failed: no {command[0]} on PATH"
    print(f"{name}: {verdict} ({time.perf_counter() - started:.0f} s)", flush=True)
    if verdict != "passed":
        print(*Path(log.name).read_text().splitlines()[-25:], sep="\n", flush=True)
    return verdict == "passed"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels that this machine lacks")
    parser.add_argument("--dry-run", action="store_true", help="rehearse on the CPU")
    options = parser.parse_args()
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    dry = options.dry_run

    with tempfile.TemporaryDirectory() as site, tempfile.TemporaryDirectory() as checkout:
        # The steps run here, since an editable install's extension in the clone would hide the new one.
        for path in ROOT.iterdir():
            if path.suffix != ".so":
                Path(checkout, path.name).symlink_to(path)
        environment = os.environ | {
            "PYTHONPATH": site,
            "PYTHONUNBUFFERED": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "MMREC_FAST_CUDA": "0" if dry else "1",
            "MMREC_FAST_CUDA_ARCHS": "native",
            "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",  # some images turn it on
        }

        def step(name: str, command: list, seconds: int, **variables: str) -> bool:
            seconds *= 4 if dry else 1
            return run(name, command, seconds, environment | variables, out, Path(checkout))

        wheels = sorted(options.wheels.resolve().glob("*.whl")) if options.wheels else []
        install = ["install", "--no-build-isolation", "--no-deps", "--no-index", "--target", site]
        install.append("--ignore-requires-python")  # a GPU image comes with its own Python
        if not step("build", [sys.executable, "-m", "pip", *install, ROOT, *wheels], BUILD_SECONDS):
            return False
        # The GPU tests skip where they cannot run, which must not pass for success.
        probe = "import torch, _mmrec_fast as m; assert m.__file__.startswith(sys.argv[1])"
        probe += "" if dry else "; assert torch.cuda.is_available() and m.cuda_kernels"
        if not step("probe", [sys.executable, "-c", f"import sys; {probe}", site], 20):
            return False

        def sanitize(tool: str) -> bool:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            sanitizer += ["--kernel-name", "kns=mmrec", "--launch-timeout", "120"]
            command = [*PYTEST, *SMALL_CASES, "-m", "gpu"]
            name, command = (f"{tool}-rehearsal", command) if dry else (tool, sanitizer + command)
            return step(name, command, TEST_SECONDS, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

        with ThreadPoolExecutor() as pool:
            tests = pool.submit(
                step,
                "tests",
                [*PYTEST, "-m", "gpu", "--continue-on-collection-errors"],
                TEST_SECONDS,
            )
            tools = ["memcheck"] if dry else ["memcheck", "racecheck"]
            passed = [*pool.map(sanitize, tools), tests.result()]

        command = [sys.executable, "-m", "bench.step_kernels"]
        command += ["smoothgcn", "--device", "cpu", "--size", "0.02"] if dry else []
        passed.append(step("step-kernels", command, PROFILE_SECONDS))

        table = out / "ratios.md"
        table.unlink(missing_ok=True)
        scale = ["--bench-scale=tiny"] if dry else ["--bench-device=cuda", "--bench-scale=full"]
        command = [*PYTEST, "--benchmark", *scale, f"--bench-table={table}"]
        passed.append(step("benchmarks", command, BENCHMARK_SECONDS))
    if table.exists():
        print(table.read_text())
    return all(passed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
