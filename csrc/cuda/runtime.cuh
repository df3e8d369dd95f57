// All that the kernels take from CUDA beyond barriers, shuffles, votes and atomics.
// The tests' emulator supplies its own platform.cuh.
#pragma once

#include <string>

#include "common/kernels.h"
#include "cuda/platform.cuh"

namespace mmrec::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kBlockThreads = 256;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("mmrec-fast: CUDA error: ") + cudaGetErrorString(status));
  }
}

inline cudaStream_t stream_of(const Context& context) {
  check(cudaSetDevice(context.device));
  return static_cast<cudaStream_t>(context.stream);
}

struct Shape {
  int64_t blocks;
  int threads = kBlockThreads;
  int shared_bytes = 0;
};

// Enough default blocks for one thread a piece of work.
inline Shape threads_over(int64_t work) { return {ceil_div(work, kBlockThreads)}; }
inline Shape warps_over(int64_t work) { return threads_over(work * kWarp); }

template <class Kernel>
void allow_shared_bytes(Kernel* kernel, int bytes) {
  if (bytes <= 48 * 1024) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

// How many blocks of this kernel the device runs at once.
template <class Kernel>
int resident_blocks(const Context& context, Kernel* kernel, int threads, int shared_bytes) {
  check(cudaSetDevice(context.device));
  allow_shared_bytes(kernel, shared_bytes);
  int multiprocessors = 0, blocks = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, context.device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
  return multiprocessors * blocks;
}

template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), Shape shape,
            Arguments... arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > INT32_MAX) throw std::length_error("the input is too large for one launch");
  const cudaStream_t stream = stream_of(context);
  allow_shared_bytes(kernel, shape.shared_bytes);
  MMREC_LAUNCH(kernel, shape.blocks, shape.threads, shape.shared_bytes, stream, arguments...);
  check(cudaGetLastError());
}

__device__ __forceinline__ int64_t thread_number() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t warp_number() { return thread_number() / kWarp; }
__device__ __forceinline__ int lane_number() { return threadIdx.x % kWarp; }

// Over each run of kLanes lanes. They all get the same bits, since each step combines the same two
// values on both sides.
template <int kLanes = kWarp, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <int kLanes = kWarp, class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

// The inner product in float64, by a whole warp.
template <class T>
__device__ __forceinline__ double warp_dot(const T* a, const T* b, int64_t width) {
  double sum = 0;
#pragma unroll 4
  for (int64_t c = lane_number(); c < width; c += kWarp) sum += static_cast<double>(a[c]) * b[c];
  return warp_sum(sum);
}

}  // namespace mmrec::cuda
