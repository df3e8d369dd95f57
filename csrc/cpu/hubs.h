// How the sparse products cut their longest rows.
#pragma once

#include "common/views.h"

namespace mmrec::MMREC_ISA {

constexpr int64_t kHubSpan = 1024;

struct EdgeRange {
  int64_t begin;
  int64_t end;
};

// A row of more than kHubSpan edges is a hub, and is cut wherever the edge number is a multiple of
// kHubSpan. A first pass sums piece p, which starts at edge p * kHubSpan, into partial row p. The
// row's owner then sums the head and adds the partials in order. The cuts depend on the graph
// alone, so the bits do not depend on who does the work, and no plan has to be built or stored.
struct Hubs {
  static int64_t pieces(const Csr& graph) {
    return graph.edges > kHubSpan ? ceil_div(graph.edges, kHubSpan) : 0;
  }

  // Empty unless the piece starts inside a hub.
  static EdgeRange piece(const Csr& graph, int64_t p) {
    const int64_t cut = p * kHubSpan;
    const int64_t row = row_of_edge(graph, cut);
    const int64_t begin = graph.indptr[row], end = graph.indptr[row + 1];
    return {cut, end - begin > kHubSpan && begin < cut ? lesser(end, cut + kHubSpan) : cut};
  }

  // Where the owner's own share of the row [begin, end) stops.
  static int64_t head_end(int64_t begin, int64_t end) {
    return end - begin > kHubSpan ? (begin / kHubSpan + 1) * kHubSpan : end;
  }
};

}  // namespace mmrec::MMREC_ISA
