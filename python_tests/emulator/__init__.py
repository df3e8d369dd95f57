"""Runs the real CUDA and AVX-512 sources on any host. For tests only: see docs/cuda.md."""
