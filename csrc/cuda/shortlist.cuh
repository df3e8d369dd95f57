// The items that the filter has not yet ruled out for one query. A whole warp makes each call.
#pragma once

#include "cuda/runtime.cuh"

namespace mmrec::cuda {

struct ShortlistStore {
  float* uppers;
  int32_t* items;
  double* scores;  // scratch: lower bounds while pruning, exact scores while settling
  int32_t* counts;
  int64_t capacity;
  float error;
};

// Integers that sort as the floats do. The map is its own inverse.
__device__ __forceinline__ int flip_negative(int bits) {
  return bits < 0 ? bits ^ 0x7fffffff : bits;
}

// Every method starts and ends with the list's memory visible to all lanes.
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

  // Drops what the query must skip, finds a floor that between k and k + slack lower bounds reach
  // (more if they tie), and drops what is below it. Returns the floor.
  __device__ __forceinline__ float prune(int slack) {
    const Skipped skip = search.skipped(query);
    const int lane = lane_number(), k = search.k();
    int low = INT32_MAX, high = INT32_MIN, eligible = 0;
    for (int i = lane; i < count; i += kWarp) {
      if (skip.has(item(i))) {
        upper(i) = NAN;
        key(i) = INT32_MIN;
        continue;
      }
      const float lower = lower_bound_of(upper(i), store.error, search.weights[item(i)]);
      key(i) = flip_negative(__float_as_int(lower));
      low = lesser(low, key(i));
      high = greater(high, key(i));
      ++eligible;
    }
    low = warp_reduce(low, [](int a, int b) { return lesser(a, b); });
    high = warp_reduce(high, [](int a, int b) { return greater(a, b); });
    int reached = warp_sum(eligible);
    // Bisection keeps `reached`, the number of keys at or above `low`, at k or more.
    while (reached - k > slack && low < high) {
      const int middle = static_cast<int>((static_cast<int64_t>(low) + high + 1) >> 1);
      int above = 0;
      for (int i = lane; i < count; i += kWarp) above += key(i) >= middle;
      above = warp_sum(above);
      if (above >= k) {
        low = middle;
        reached = above;
      } else {
        high = middle - 1;
      }
    }
    const float floor = reached >= k ? __int_as_float(flip_negative(low)) : -FLT_MAX;

    int kept = 0;
    for (int begin = 0; begin < count; begin += kWarp) {
      const int i = begin + lane;
      const float my_upper = i < count ? upper(i) : NAN;
      const unsigned keeps = __ballot_sync(kAllLanes, my_upper >= floor);
      const int32_t my_item = my_upper >= floor ? item(i) : 0;
      __syncwarp();
      if (my_upper >= floor) {
        const int to = kept + __popc(keeps & ((1u << lane) - 1));
        upper(to) = my_upper;
        item(to) = my_item;
      }
      kept += __popc(keeps);
    }
    count = kept;
    __syncwarp();
    return floor;
  }

  // Keeps the best k of a pruned list by exact score, in order.
  __device__ __forceinline__ void settle() {
    for (int i = 0; i < count; ++i) {
      const double dot =
          warp_dot(search.queries.row<T>(query), search.items.row<T>(item(i)), search.items.cols);
      if (lane_number() == 0) score(i) = search.score<T>(query, item(i), dot);
    }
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
