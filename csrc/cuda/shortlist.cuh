// The items that the filter has not yet ruled out for one query. A whole warp makes each call.
#pragma once

#include "cuda/runtime.cuh"

namespace mmrec::cuda {

struct ShortlistStore {
  float* uppers;
  int32_t* items;
  double* scores;  // scratch: lower bounds while pruning, exact scores while settling
  int64_t capacity;
  float error;
};

// Integers that sort as the floats do. The map is its own inverse.
__device__ __forceinline__ int flip_negative(int bits) {
  return bits < 0 ? bits ^ 0x7fffffff : bits;
}

__device__ __forceinline__ int key_of(float bound) { return flip_negative(__float_as_int(bound)); }

// A floor that between k and k + slack of a warp's lower bounds reach (more if they tie), or the
// lowest float if fewer than k are finite. for_each_key(visit) visits the keys of a lane's bounds.
template <class ForEachKey>
__device__ __forceinline__ float floor_reached_by(int k, int slack, ForEachKey for_each_key) {
  const int lowest = key_of(-FLT_MAX);
  int low = INT32_MAX, high = lowest, finite = 0;
  for_each_key([&](int key) {
    low = key >= lowest ? lesser(low, key) : low;
    high = greater(high, key);
    finite += key >= lowest;
  });
  low = warp_reduce(low, [](int a, int b) { return lesser(a, b); });
  high = warp_reduce(high, [](int a, int b) { return greater(a, b); });
  int reached = warp_sum(finite);
  if (reached < k) return -FLT_MAX;
  // Bisection keeps `reached`, the number of keys at or above `low`, at k or more.
  while (reached - k > slack && low < high) {
    const int middle = static_cast<int>((static_cast<int64_t>(low) + high + 1) >> 1);
    int above = 0;
    for_each_key([&](int key) { above += key >= middle; });
    above = warp_sum(above);
    if (above >= k) {
      low = middle;
      reached = above;
    } else {
      high = middle - 1;
    }
  }
  return __int_as_float(flip_negative(low));
}

// This lane's place, if the lanes that want one take the places from `count` on. It counts them in.
__device__ __forceinline__ int next_slot(bool wanted, int& count) {
  const unsigned lanes = __ballot_sync(kAllLanes, wanted);
  const int slot = count + __popc(lanes & ((1u << lane_number()) - 1));
  count += __popc(lanes);
  return slot;
}

// Every method but `put` starts and ends with the list's memory visible to all lanes.
template <class T>
struct Shortlist {
  const Search& search;
  const ShortlistStore& store;
  int64_t query;
  int64_t first;  // the list's first slot
  int count;

  __device__ __forceinline__ float& upper(int i) const { return store.uppers[first + i]; }
  __device__ __forceinline__ int32_t& item(int i) const { return store.items[first + i]; }
  __device__ __forceinline__ double& score(int i) const { return store.scores[first + i]; }
  __device__ __forceinline__ int& key(int i) const {
    return reinterpret_cast<int*>(store.scores + first)[i];
  }

  __device__ __forceinline__ void put(int slot, float my_upper, int32_t my_item) {
    upper(slot) = my_upper;
    item(slot) = my_item;
  }

  // Drops what is below the floor that floor_reached_by finds, and returns the floor.
  __device__ __forceinline__ float prune(int slack) {
    const int lane = lane_number(), before = count;
    for (int i = lane; i < before; i += kWarp) {
      key(i) = key_of(lower_bound_of(upper(i), store.error, search.weights[item(i)]));
    }
    const float floor = floor_reached_by(search.k(), slack, [&](auto visit) {
      for (int i = lane; i < before; i += kWarp) visit(key(i));
    });
    count = 0;
    for (int begin = 0; begin < before; begin += kWarp) {
      const int i = begin + lane;
      const float my_upper = i < before ? upper(i) : NAN;
      const bool stays = my_upper >= floor;
      const int slot = next_slot(stays, count);
      const int32_t my_item = stays ? item(i) : 0;
      __syncwarp();
      if (stays) put(slot, my_upper, my_item);
    }
    __syncwarp();
    return floor;
  }

  // Keeps the best k of a pruned list by exact score, in order.
  __device__ __forceinline__ void settle() {
    for (int begin = 0; begin < count; begin += kAtOnce) rescore(begin);
    __syncwarp();
    // A bitonic network whose comparisons all point one way, so that any length can be sorted.
    for (int64_t half = 1; half < count; half *= 2) {
      exchange(2 * half - 1);
      for (int distance = half / 2; distance > 0; distance /= 2) exchange(distance);
    }
    count = lesser(count, search.k());
  }

  // Leaves crowded_above(k, limit) items at most. Returns a floor.
  __device__ __forceinline__ float make_room(int64_t limit) {
    const float floor = prune(search.k() / 4);
    if (count > crowded_above(search.k(), limit)) settle();
    return floor;
  }

 private:
  static constexpr int kAtOnce = 4;

  // The exact scores of kAtOnce items, which share their loads of the query.
  __device__ __forceinline__ void rescore(int begin) {
    const int lane = lane_number();
    const T *own = search.queries.row<T>(query), *rows[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      rows[i] = search.items.row<T>(item(lesser(begin + i, count - 1)));
    }
    double sums[kAtOnce] = {}, dot = 0;
#pragma unroll 2
    for (int c = lane; c < search.items.cols; c += kWarp) {
      const double value = own[c];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) sums[i] += value * rows[i][c];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const double sum = warp_sum(sums[i]);
      if (i == lane) dot = sum;
    }
    if (lane < kAtOnce && begin + lane < count) {
      score(begin + lane) = search.score<T>(query, item(begin + lane), dot);
    }
  }

  template <class Value>
  __device__ __forceinline__ static void swap(Value& a, Value& b) {
    const Value was = a;
    a = b;
    b = was;
  }

  __device__ __forceinline__ void exchange(int mask) {
    for (int i = lane_number(); i < count; i += kWarp) {
      const int j = i ^ mask;
      if (j > i && j < count && ranks_before(score(j), item(j), score(i), item(i))) {
        swap(score(i), score(j));
        swap(item(i), item(j));
        swap(upper(i), upper(j));
      }
    }
    __syncwarp();
  }
};

}  // namespace mmrec::cuda
