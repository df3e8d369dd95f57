"""`info`."""


def _architecture_name(for_cmake: str) -> str:
    number, _, kind = for_cmake.partition("-")
    if not number[0].isdigit():  # such as "native"
        return for_cmake
    return {"real": f"sm_{number}", "virtual": f"compute_{number}"}.get(kind, f"sm_{number}+PTX")


def info() -> None:
    """Show the instruction set, threads and CUDA architectures in use."""
    import torch

    import mmrec_fast
    from mmrec_fast._runtime import native
    from mmrec_fast.ops.device import cuda_obstacle

    architectures = ", ".join(map(_architecture_name, native.extension.cuda_architectures.split()))
    threads = (
        torch.get_num_threads() if native.extension.has_openmp() else "1 (torch has no OpenMP)"
    )
    obstacle = cuda_obstacle()
    facts = {
        "mmrec-fast": mmrec_fast.__version__,
        "torch": torch.__version__,
        "instruction set": f"{native.BACKENDS['cpu'].name} (can run: {', '.join(native.CPU_KERNELS)})",
        "threads": threads,
        "CUDA architectures": architectures or f"none ({native.no_cuda_build()})",
        "device": f"cpu ({obstacle})" if obstacle else f"cuda ({torch.cuda.get_device_name()})",
    }
    for name, value in facts.items():
        print(f"{name + ':':20}{value}")
