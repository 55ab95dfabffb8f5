"""Accelerators that a step can be compiled for without having one. Figures are their makers'."""

from typing import NamedTuple

_GPU_SHARE = 0.75  # Of a GPU's memory, JAX takes this much by default.


class Target(NamedTuple):
    platform: str
    description: str  # What its compiler is told.
    memory: float  # Usable bytes.
    flops: tuple[float, float]  # The peak rate of products: in float32, and in bfloat16.
    capability: str = "8"
    approximated: bool = False  # XLA has no description of it, so this one is from a data sheet.


def _gpu(capability: str, memory: int, flops: tuple[float, float], **sizes: float) -> Target:
    """Describes a GPU to XLA. `sizes` are the fields of its `gpu_device_info`."""
    major, minor = capability.split(".")
    sizes |= {
        "device_memory_size": memory,
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "shared_memory_per_block": 49152,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65535,
        "block_dim_limit_z": 65535,
        "registers_per_core_limit": 65536,
        "registers_per_block_limit": 65536,
    }
    fields = " ".join(f"{name}: {value}" for name, value in sizes.items())
    version = f"cuda_compute_capability {{ major: {major} minor: {minor} }}"
    description = f'platform_name: "CUDA" gpu_device_info {{ {version} {fields} }}'
    return Target("gpu", description, _GPU_SHARE * memory, flops, capability)


TARGETS = {
    "t4": _gpu(
        "7.5",
        15_828_320_256,
        (8.1e12, 8.1e12),
        core_count=40,
        fpus_per_core=64,
        threads_per_core_limit=1024,
        clock_rate_ghz=1.59,
        shared_memory_per_block_optin=65536,
        shared_memory_per_core=65536,
        l2_cache_size=4 << 20,
        memory_bandwidth=320_064_000_000,
    )._replace(approximated=True),
    "a100": _gpu(
        "8.0",
        42_298_834_944,
        (19.5e12, 312e12),
        core_count=108,
        fpus_per_core=64,
        threads_per_core_limit=2048,
        clock_rate_ghz=1.41,
        shared_memory_per_block_optin=166912,
        shared_memory_per_core=167936,
        l2_cache_size=40 << 20,
        memory_bandwidth=1_555_200_000_000,
    ),
    # A TPU multiplies float32 in six passes.
    "v5e": Target("tpu", "v5e", 15.75 * 2**30, (197e12 / 6, 197e12)),
    "v6e": Target("tpu", "v6e", 31.25 * 2**30, (918e12 / 6, 918e12)),
}
