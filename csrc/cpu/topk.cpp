// Masked inner-product top-k.
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/shortlist.h"

namespace mmrec::MMREC_ISA {
namespace {

// A block of bounds stays in the second-level cache. A long one gives a higher first floor (12 x
// 4096 took 0.40 s where 48 x 1024 took 0.49), but a tall one reads the items less often, which
// matters more once they no longer fit the last-level cache.
constexpr int64_t kBlockBounds = 48 * 1024;
constexpr int64_t kCachedItemElements = 6 << 20;

}  // namespace

// A thread takes a block of queries through all the items, so it needs lists for that block alone.
void topk(const Context& context, const Search& search) {
  const int64_t queries = search.queries.rows, items = search.items.rows;
  const int threads = threads_for(context, queries * items);
  const int64_t tallest = items * search.items.cols <= kCachedItemElements ? 12 : 96;
  const int64_t rows = lesser(tallest, round_up(ceil_div(queries, threads), kTileRows));
  const int64_t length = kBlockBounds / tallest;
  const Filter filter(context, search, threads, rows, lesser(items, length));
  const int64_t lists_each = round_up(rows, 16);  // whole cache lines
  Shortlists lists(context, search, filter.error(), threads, threads * lists_each);
  parallel_ranges(threads, queries, rows, [&](int64_t begin, int64_t end, int thread) {
    const int64_t first_list = thread * lists_each;
    filter.load_queries(thread, begin, end - begin);
    for (int64_t item = 0; item < items; item += length) {
      const Block block =
          filter.bound(thread, begin, end - begin, item, lesser(length, items - item));
      item == 0 ? lists.start(thread, first_list, block)
                : lists.add_rows(thread, first_list, block);
    }
    for (int64_t q = begin; q < end; ++q) lists.finish(thread, first_list + q - begin, q);
  });
}

}  // namespace mmrec::MMREC_ISA
