// For each query, the items that the filter has not yet ruled out.
#pragma once

#include "cpu/filter.h"

namespace mmrec::MMREC_ISA {

// A candidate with its exact score. A float32 score is held widened.
struct Scored {
  double score;
  int32_t item;
  float upper;

  bool operator<(const Scored& other) const {
    return ranks_before(score, item, other.score, other.item);
  }
};

// `lists` shortlists. Which query a list is for is the caller's choice; one thread at a time may
// work on a list.
class Shortlists {
 public:
  Shortlists(const Context& context, const Search& search, float error, int threads, int64_t lists);

  // Starts the lists from `first_list` on afresh, with the rows of their queries' first block.
  void start(int thread, int64_t first_list, const Block& block);
  void add_rows(int thread, int64_t first_list, const Block& block);
  // In a search for neighbours, with a list for each item: column c of the block is a query too.
  void add_columns(int thread, const Block& block);
  // Rescores what is left and writes the query's result.
  void finish(int thread, int64_t list, int64_t query);

 private:
  float first_floor(int thread, const float* bounds, const Block& block) const;
  void add(int thread, int64_t list, int64_t query, float upper, int64_t item);
  void make_room(int thread, int64_t list, int64_t query);
  void prune(int thread, int64_t list);
  const Scored* settle(int thread, int64_t list, int64_t query);

  const Search& search_;
  float error_;
  int64_t k_, capacity_, scratch_size_;
  float* floors_;
  int64_t* counts_;
  float* uppers_;
  int32_t* items_;
  float* lowers_;    // scratch, per thread
  int32_t* starts_;  // scratch, per thread
  Scored* scored_;   // scratch, per thread
};

}  // namespace mmrec::MMREC_ISA
