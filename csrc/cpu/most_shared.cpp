// Co-occurrence. A thread counts one item's partners at a time, so nothing is items x items.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace mmrec::MMREC_ISA {
namespace {

int32_t overlap(const Csr& graph, int64_t a, int64_t b) {
  int32_t count = 0;
  for (int64_t i = graph.indptr[a], j = graph.indptr[b];
       i < graph.indptr[a + 1] && j < graph.indptr[b + 1];) {
    const int32_t left = graph.indices[i], right = graph.indices[j];
    count += left == right;
    i += left <= right;
    j += right <= left;
  }
  return count;
}

// Ties go by a hash of the pair, or the first items would be everyone's neighbours.
uint64_t scrambled(uint64_t pair) {
  const uint64_t mixed = pair * 0x9e3779b97f4a7c15ULL;
  return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9ULL;
}

// `counts` is all zero before and after.
void rank_partners(const MostShared& job, int64_t item, int32_t* counts, int32_t* partners) {
  const Csr groups = job.groups, members = job.members;
  int32_t* end = partners;
  for (int64_t g = groups.indptr[item]; g < groups.indptr[item + 1]; ++g) {
    const int32_t* bounds = members.indptr + groups.indices[g];
    for (int64_t e = bounds[0], stop = bounds[1]; e < stop; ++e) {
      *end = members.indices[e];
      end += counts[*end]++ == 0;
    }
  }
  end = std::remove_if(partners, end, [&](int32_t other) {
    if (job.recount.indptr) counts[other] = overlap(job.recount, item, other);
    if (other == item || counts[other] < job.least) counts[other] = 0;
    return counts[other] == 0;
  });
  const int64_t found = lesser<int64_t>(end - partners, job.indices.cols), row = item * groups.rows;
  std::partial_sort(partners, partners + found, end, [&](int32_t a, int32_t b) {
    return counts[a] != counts[b] ? counts[a] > counts[b] : scrambled(row + a) < scrambled(row + b);
  });
  for (int64_t rank = 0; rank < job.indices.cols; ++rank) {
    job.indices.row<int64_t>(item)[rank] = rank < found ? partners[rank] : -1;
  }
  std::for_each(partners, end, [&](int32_t other) { counts[other] = 0; });
}

}  // namespace

void most_shared(const Context& context, const MostShared& job) {
  const int64_t items = job.groups.rows, room = 2 * items + 1;
  const int threads = threads_for(context, job.groups.edges * 16);
  int32_t* scratch = context.allocate<int32_t>(threads * room);
  std::fill_n(scratch, threads * room, 0);
  parallel_ranges(threads, items, 32, [&](int64_t begin, int64_t end, int thread) {
    int32_t* counts = scratch + thread * room;
    for (int64_t item = begin; item < end; ++item) rank_partners(job, item, counts, counts + items);
  });
}

}  // namespace mmrec::MMREC_ISA
