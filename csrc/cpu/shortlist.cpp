#include "cpu/shortlist.h"

#include <algorithm>
#include <numeric>

namespace mmrec::MMREC_ISA {
namespace {

constexpr int kStep = kLanes<float>;
constexpr int64_t kWideRow = 256;
// Up to this many values, comparing all pairs beats a selection whose branches are guesses.
constexpr int64_t kCountedSelection = 12 * kStep;

MMREC_INLINE Vec<float> lane_max(Vec<float> best, Vec<float> v) { return v > best ? v : best; }

// May overwrite `values`, which must have room up to a whole vector.
float kth_largest(float* values, int64_t count, int64_t k) {
  // Partitions without a branch on the values, down to a part that is small enough.
  for (int round = 0; count > kCountedSelection; ++round) {
    if (round == 48) {
      std::nth_element(values, values + k - 1, values + count, std::greater<float>());
      return values[k - 1];
    }
    const float a = values[0], b = values[count / 2], c = values[count - 1];
    const float pivot = greater(lesser(a, b), lesser(greater(a, b), c));
    int64_t above = 0, equal = 0, kept = 0;
    for (int64_t i = 0; i < count; ++i) above += values[i] > pivot, equal += values[i] == pivot;
    if (above < k && k <= above + equal) return pivot;
    const float side = k <= above ? 1 : -1;
    for (int64_t i = 0; i < count; ++i) {
      const float value = values[kept] = values[i];
      kept += side * value > side * pivot;
    }
    k -= k <= above ? 0 : above + equal;
    count = kept;
  }
  store(values + count, splat(-INFINITY));
  Vec<float> best = splat(-INFINITY);
  for (int64_t i = 0; i < count; i += kStep) {
    const Vec<float> mine = load(values + i);
    Vec<int32_t> reached{};
    for (int64_t j = 0; j < count; ++j) reached = values[j] >= mine ? reached + 1 : reached;
    best = lane_max(best, reached >= static_cast<int32_t>(k) ? mine : best);
  }
  float kth = best[0];
  for (int lane = 1; lane < kStep; ++lane) kth = greater(kth, best[lane]);
  return kth;
}

// Calls hit(c) for each c below `count` where bounds[c] >= floor(c), a vector of floors.
template <class Floor, class Hit>
MMREC_INLINE void for_each_hit(const float* bounds, int64_t count, Floor floor, Hit hit) {
  // Whether a panel has a hit cannot be predicted, so the panels that do are first noted in a word.
  for (int64_t first = 0; first < count; first += 64 * kPanelItems) {
    uint64_t hits[64], panels = 0;
    for (int64_t p = 0, c = first; p < 64 && c < count; ++p, c += kPanelItems) {
      uint64_t mask = 0;
#pragma GCC unroll 4
      for (int v = 0; v < kPanelItems; v += kStep) {
        mask |= at_least(load(bounds + c + v), floor(c + v)) << v;
      }
      hits[p] = mask;
      panels |= uint64_t{mask != 0} << p;
    }
    while (panels) {
      const int p = __builtin_ctzll(panels);
      hit(first + p * kPanelItems + __builtin_ctzll(hits[p]));
      hits[p] &= hits[p] - 1;
      panels ^= uint64_t{hits[p] == 0} << p;
    }
  }
}

// Sorts best first. Many candidates are first dealt into buckets by score, which takes no guessed
// branch, and leaves a few to sort in each. `spare` and `starts` have room for as many again.
void sort_scored(Scored* scored, int64_t count, Scored* spare, int32_t* starts) {
  double low = INFINITY, high = -INFINITY;
  for (int64_t i = 0; i < count; ++i) {
    high = greater(high, scored[i].score);
    low = lesser(low, scored[i].score > -INFINITY ? scored[i].score : low);
  }
  const double scale = (count - 1) / (high - low);
  if (count < 32 || !(scale > 0 && scale < INFINITY)) return std::sort(scored, scored + count);
  const auto bucket = [&](const Scored& s) {
    return static_cast<int64_t>(lesser<double>(count - 1, (high - s.score) * scale));
  };
  std::fill_n(starts, count + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++starts[bucket(spare[i] = scored[i])];
  std::partial_sum(starts, starts + count + 1, starts);
  for (int64_t i = 0; i < count; ++i) scored[--starts[bucket(spare[i])]] = spare[i];
  for (int64_t b = 0; b < count; ++b) {
    if (starts[b + 1] - starts[b] > 8) std::sort(scored + starts[b], scored + starts[b + 1]);
  }
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t j = i; j > 0 && scored[j] < scored[j - 1]; --j)
      std::swap(scored[j], scored[j - 1]);
  }
}

}  // namespace

Shortlists::Shortlists(const Context& context, const Search& search, float error, int threads,
                       int64_t lists)
    : search_(search),
      error_(error),
      k_(search.k()),
      capacity_(round_up(2 * k_ + 24, 16)),
      scratch_size_(2 * capacity_ + 64),
      floors_(context.allocate<float>(lists + kPanelItems)),
      counts_(context.allocate<int64_t>(lists)),
      uppers_(context.allocate<float>(lists * capacity_)),
      items_(context.allocate<int32_t>(lists * capacity_)),
      lowers_(context.allocate<float>(threads * scratch_size_)),
      starts_(context.allocate<int32_t>(threads * scratch_size_)),
      scored_(context.allocate<Scored>(threads * scratch_size_)) {
  std::fill_n(floors_ + lists, kPanelItems, INFINITY);
}

// Deals the row into about 3k groups. Their maxima are different items, so the kth largest is a
// floor, and one that only about 1.2k items pass. Without it, k ln(n / k) would be listed in turn.
float Shortlists::first_floor(int thread, const float* bounds, const Block& block) const {
  const int64_t groups = round_up(3 * k_, kStep);
  if (block.items < 2 * groups) return -FLT_MAX;
  float* lowers = lowers_ + thread * scratch_size_;
  const float* weights = search_.weights + block.first_item;
  for (int64_t g = 0; g < groups; g += kStep) {
    Vec<float> best = splat(-FLT_MAX);
    for (int64_t c = g; c + kStep <= block.items; c += groups) {
      best = lane_max(best, lower_bound_of(load(bounds + c), error_, load(weights + c)));
    }
    store(lowers + g, best);
  }
  return kth_largest(lowers, groups, k_);
}

void Shortlists::start(int thread, int64_t first_list, const Block& block) {
  for (int64_t r = 0; r < block.queries; ++r) {
    counts_[first_list + r] = 0;
    floors_[first_list + r] = greater(search_.first_floor(block.first_query + r),
                                      first_floor(thread, block.row(r), block));
  }
  add_rows(thread, first_list, block);
}

MMREC_INLINE void Shortlists::add(int thread, int64_t list, int64_t query, float upper,
                                  int64_t item) {
  const int64_t slot = list * capacity_ + counts_[list];
  uppers_[slot] = upper;
  items_[slot] = static_cast<int32_t>(item);
  if (++counts_[list] == capacity_) make_room(thread, list, query);
}

void Shortlists::add_rows(int thread, int64_t first_list, const Block& block) {
  for (int64_t r = 0; r < block.queries; ++r) {
    const float* row = block.row(r);
    const int64_t list = first_list + r;
    const float* floor = floors_ + list;
    for_each_hit(
        row, block.padded_items(), [&](int64_t) { return splat(*floor); },
        [&](int64_t c) { add(thread, list, block.first_query + r, row[c], block.first_item + c); });
  }
}

void Shortlists::add_columns(int thread, const Block& block) {
  const float* floors = floors_ + block.first_item;
  for (int64_t r = 0; r < block.queries; ++r) {
    const float* row = block.row(r);
    for_each_hit(
        row, block.padded_items(), [&](int64_t c) { return load(floors + c); },
        [&](int64_t c) {
          const int64_t query = block.first_item + c;
          add(thread, query, query, row[c], block.first_query + r);
        });
  }
}

void Shortlists::make_room(int thread, int64_t list, int64_t query) {
  prune(thread, list);
  if (counts_[list] > crowded_above(k_, capacity_)) settle(thread, list, query);
}

// Raises the floor to the kth largest lower bound, and drops what cannot reach it.
void Shortlists::prune(int thread, int64_t list) {
  const int64_t count = counts_[list];
  if (count <= k_) return;
  float *uppers = uppers_ + list * capacity_, *lowers = lowers_ + thread * scratch_size_;
  int32_t* items = items_ + list * capacity_;
  for (int64_t i = 0; i < count; ++i) {
    lowers[i] = lower_bound_of(uppers[i], error_, search_.weights[items[i]]);
  }
  const float floor = greater(floors_[list], kth_largest(lowers, count, k_));
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float upper = uppers[i];
    uppers[kept] = upper;
    items[kept] = items[i];
    kept += upper >= floor;
  }
  floors_[list] = floor;
  counts_[list] = kept;
}

// Keeps the best k by exact score, and returns them in order.
const Scored* Shortlists::settle(int thread, int64_t list, int64_t query) {
  const int64_t count = counts_[list], width = search_.items.cols;
  float* uppers = uppers_ + list * capacity_;
  int32_t* items = items_ + list * capacity_;
  Scored* scored = scored_ + thread * scratch_size_;
  with_real(search_.items.dtype, [&](auto real) {
    using T = decltype(real);
    const int64_t head = lesser<int64_t>(width * sizeof(T), 256);
    for (int64_t i = 0; i < count; ++i) prefetch(search_.items.row<T>(items[i]), head);
    const auto rescore = [&](Scored& candidate) {
      const T* item = search_.items.row<T>(candidate.item);
      const double dot = wide_dot(search_.queries.row<T>(query), item, width);
      candidate.score = search_.score<T>(query, candidate.item, dot);
    };
    for (int64_t i = 0; i < count; ++i) scored[i] = {-INFINITY, items[i], uppers[i]};
    if (!search_.neighbors() || width < kWideRow || count <= k_) {
      return static_cast<void>(std::for_each(scored, scored + count, rescore));
    }
    // Wide rows are dear to fetch. The exact cosines of the likeliest k make a tighter floor.
    std::nth_element(scored, scored + k_, scored + count,
                     [](const Scored& a, const Scored& b) { return a.upper > b.upper; });
    std::for_each(scored, scored + k_, rescore);
    const double floor = std::max_element(scored, scored + k_)->score * kScale * kScale;
    for (int64_t i = k_; i < count; ++i) {
      if (scored[i].upper >= floor) rescore(scored[i]);
    }
  });
  sort_scored(scored, count, scored + capacity_, starts_ + thread * scratch_size_);
  counts_[list] = lesser(count, k_);
  for (int64_t i = 0; i < counts_[list]; ++i) {
    uppers[i] = scored[i].upper;
    items[i] = scored[i].item;
  }
  return scored;
}

void Shortlists::finish(int thread, int64_t list, int64_t query) {
  with_real(search_.items.dtype, [&](auto real) {
    using T = decltype(real);
    if (search_.query_norms[query] == 0) return search_.write_zero_query<T>(query);
    prune(thread, list);
    const Scored* best = settle(thread, list, query);
    for (int64_t rank = 0; rank < counts_[list]; ++rank) {
      search_.write<T>(query, rank, best[rank].score, best[rank].item);
    }
    search_.write_padding<T>(query, counts_[list]);
  });
}

}  // namespace mmrec::MMREC_ISA
