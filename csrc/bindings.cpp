// Python's view of the kernels.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "arguments.h"
#include "build_facts.h"
#include "common/kernels.h"
#include "cpu/host.h"
#include "cpu/threads.h"

namespace py = pybind11;

namespace mmrec {
namespace {

Triples triples(const View& users, const View& positives, const View& negatives) {
  return {users.as<int64_t>(), positives.as<int64_t>(), negatives.as<int64_t>(), users.rows};
}

ModalTables modal(const std::vector<View>& views) {
  if (views.size() > kMostModalities) throw std::length_error("too many modalities");
  ModalTables tables{};
  for (size_t m = 0; m < views.size(); ++m) tables.data[m] = views[m].data;
  return tables;
}

SparseRows sparse_rows(std::vector<View> views) {
  views.resize(3);
  return {views[0].as<int32_t>(), views[1].as<int32_t>(), views[2].as<float>()};
}

template <class Function>
Function cpu_only(Function kernel) {
  if (kernel == nullptr) throw std::invalid_argument("this kernel runs on the CPU only");
  return kernel;
}

void bind_kernels(py::module_& module) {
  using K = const Kernels&;
  using C = const Context&;
  using Views = std::vector<View>;
  py::class_<Kernels> kernels(module, "Kernels", py::module_local());
  const auto def = [&](const char* name, auto body) {
    kernels.def(name, body, py::call_guard<py::gil_scoped_release>());
  };

  def("spmm", [](K k, C c, Csr graph, View weights, View x, View out, bool rounded) {
    k.spmm(c, {graph, weights, x, 1, {}, 0, out, rounded});
  });
  def("propagate", [](K k, C c, std::vector<std::tuple<Csr, View, View, View, View>> sides,
                      std::vector<double> weights, bool rounded, bool tables_have_rows) {
    LayerSum job{{}, weights, rounded, tables_have_rows};
    for (const auto& [graph, edge_weights, table, out, rows] : sides) {
      job.sides.push_back({graph, edge_weights, table, out, rows});
    }
    k.propagate(c, job);
  });
  def("batch_spmm", [](K k, C c, Csr graph, Csr transpose, View edge_numbers, View repeats,
                       View places, View weights, View factor, View user_table, View item_table,
                       View user_out, View item_out) {
    const int32_t* counts = repeats.as<int32_t>();
    const int64_t* rows = places.as<int64_t>();
    k.batch_spmm(
        c, {BatchSpmm{graph, false, nullptr, counts, weights, factor, item_table, user_out, rows},
            BatchSpmm{transpose, true, edge_numbers.as<int32_t>(), counts, weights, factor,
                      user_table, item_out, rows}});
  });
  def("sddmm", [](K k, C c, Csr graph, View repeats, View places, View left, View right, View out) {
    k.sddmm(c, {graph, repeats.as<int32_t>(), left, right, out, places.as<int64_t>()});
  });
  def("measure_rows", [](K k, C c, View x, View norms, View fingerprints) {
    k.measure_rows(c, {x, norms, fingerprints});
  });
  def("topk", [](K k, C c, View queries, View items, View query_norms, View item_norms,
                 View weights, View indptr, View excluded, View rows, View scores, View indices) {
    k.topk(c,
           {queries, items, query_norms.as<double>(), item_norms.as<double>(), weights.as<float>(),
            csr(indptr, excluded), rows.as<int64_t>(), -1, scores, indices});
  });
  def("topk_scan", [](K k, C c, View queries, View items, View indptr, View excluded, View rows,
                      View scores, View indices, View among) {
    return cpu_only(k.topk_scan)(
        c, {queries, items, nullptr, nullptr, nullptr, csr(indptr, excluded), rows.as<int64_t>(),
            -1, scores, indices, among});
  });
  // Only a search for every row can use the symmetry.
  def("knn", [](K k, C c, View queries, int64_t first, View x, View norms, View weights,
                View scores, View indices) {
    const double* lengths = norms.as<double>();
    (queries.rows == x.rows ? k.knn : k.topk)(c, {queries,
                                                  x,
                                                  lengths + first,
                                                  lengths,
                                                  weights.as<float>(),
                                                  {},
                                                  nullptr,
                                                  first,
                                                  scores,
                                                  indices});
  });
  def("sample_negatives",
      [](K k, C c, View indptr, View seen, int64_t items, View seed, int64_t offset, View positions,
         View users, View negatives, View faults) {
        const Sampler sampler{csr(indptr, seen), items, seed.as<int64_t>(), offset,
                              positions.as<int64_t>()};
        k.sample_negatives(c, {sampler, users, negatives, {faults.as<int64_t>()}});
      });
  def("sample_neighbors", [](K k, C c, View indptr, View indices, View seed, int64_t held,
                             View users, View out, View faults) {
    k.sample_neighbors(
        c, {csr(indptr, indices), seed.as<int64_t>(), held, users, out, {faults.as<int64_t>()}});
  });
  def("gat_normalise",
      [](K k, C c, Csr graph, View row_scores, View column_scores, double slope, View logs) {
        k.gat_normalise(c, {graph, row_scores, column_scores, slope, logs});
      });
  def("gat_gather", [](K k, C c, Csr graph, bool transposed, bool sloped, View row_scores,
                       View column_scores, View logs, double slope, double dropout, View seed,
                       View x, View factors, View out, View totals) {
    k.gat_gather(c, {graph, transposed, sloped, row_scores, column_scores, logs, slope, dropout,
                     seed.as<int64_t>(), x, factors, out, totals});
  });
  def("bpr_loss",
      [](K k, C c, View user_table, Views item_tables, double modal_weight, View weights,
         View users, View positives, View given, View indptr, View seen, View seed, int64_t offset,
         View negatives, View slopes, View loss, View faults) {
        const Sampler sampler{csr(indptr, seen), item_tables.at(0).rows, seed.as<int64_t>(), offset,
                              nullptr};
        k.bpr_loss(c, {user_table,
                       item_tables,
                       modal_weight,
                       weights,
                       triples(users, positives, negatives),
                       {given.as<int64_t>(), sampler, {faults.as<int64_t>()}},
                       slopes,
                       loss});
      });
  def("bpr_loss_gradients",
      [](K k, C c, View user_table, Views item_tables, View users, View positives, View negatives,
         View slopes, View loss_grad, View user_grad, Views item_grads) {
        k.bpr_loss_gradients(c, {user_table, item_tables, triples(users, positives, negatives),
                                 slopes, loss_grad, user_grad, item_grads});
      });
  def("matmul", [](K k, C c, View a, bool transposed, View b, View rows, View addend, View out,
                   bool rounded, View kept) {
    cpu_only(k.matmul)(c, {a, transposed, b, rows.as<int64_t>(), addend, out, rounded, kept});
  });
  def("transpose", [](K k, C c, View x, View out) { cpu_only(k.transpose)(c, {x, out}); });
  def("most_shared", [](K k, C c, View indptr, View indices, View t_indptr, View t_indices,
                        View recount_indptr, View recount_indices, int64_t least, View out) {
    cpu_only(k.most_shared)(c, {csr(indptr, indices), csr(t_indptr, t_indices),
                                csr(recount_indptr, recount_indices), least, out});
  });
  def("sparse_topk", [](K k, C c, Views history, Views links, Views direct, View rows,
                        int64_t columns, View positions, View offered, Views exclude,
                        View exclude_rows, Views dense, View scores, View indices) {
    exclude.resize(2);
    dense.resize(4);
    cpu_only(k.sparse_topk)(
        c, {sparse_rows(history), sparse_rows(links), sparse_rows(direct), rows.as<int64_t>(),
            columns, positions.as<int64_t>(), offered.as<uint8_t>(), csr(exclude[0], exclude[1]),
            exclude_rows.as<int64_t>(), dense[0], dense[1], dense[2], dense[3], scores, indices});
  });
  def("uniforms",
      [](K k, C c, View seed, View out) { k.rows(c, Uniforms{seed.as<int64_t>(), out}); });
  def("add_normalized",
      [](K k, C c, Views terms, double share, View other, Views outs, bool backward) {
        terms.resize(3);
        outs.resize(3);
        k.rows(c, AddNormalized{terms[0], terms[1], terms[2], share, other, backward, outs[0],
                                outs[1], outs[2]});
      });
  def("modal_attention", [](K k, C c, Views keys, Views values, View queries, bool gated,
                            View logits, View shares, View out) {
    k.rows(c, ModalAttention{modal(keys), modal(values), queries, gated, logits, shares, out});
  });
  def("modal_attention_gradients",
      [](K k, C c, Views keys, Views values, Views key_grads, Views value_grads, View queries,
         bool gated, View shares, View products, View grad, View sums) {
        k.rows(c, ModalAttentionGradients{modal(keys), modal(values), modal(key_grads),
                                          modal(value_grads), queries, gated, shares, products,
                                          grad, sums});
      });
  def("softmax_loss",
      [](K k, C c, Csr graph, View users, View repeats, View candidates, View edge_scores,
         View edge_weights, View scores, View losses, View slopes, View faults) {
        const Faults notes{faults.as<int64_t>()};
        k.rows(c, SoftmaxLoss{graph, users.as<int64_t>(), repeats.as<int32_t>(),
                              candidates.as<int64_t>(), edge_scores, edge_weights, scores, losses,
                              slopes, notes});
      });
  def("edge_softmax", [](K k, C c, Csr graph, View x, View grad, View out) {
    k.rows(c, EdgeSoftmax{graph, x, grad, out});
  });
  def("history_attention", [](K k, C c, View slots, View history, int64_t padded, int64_t heads,
                              View kept, View scratch, View grad, View out) {
    k.rows(c, HistoryAttention{slots, history.as<int64_t>(), history.cols, padded, heads, kept,
                               scratch, grad, out});
  });
  def("scale_edges",
      [](K k, C c, View indptr, View indices, View row_scales, View column_scales, View weights) {
        k.rows(c, ScaleEdges{csr(indptr, indices), row_scales.as<double>(),
                             column_scales.as<double>(), weights});
      });
  def("prune_edges", [](K k, C c, View indptr, View indices, View weights, View row_numbers,
                        View seed, View keys) {
    k.rows(c, PruneEdges{csr(indptr, indices), weights.as<float>(), row_numbers.as<int64_t>(),
                         seed.as<int64_t>(), keys});
  });
}

}  // namespace
}  // namespace mmrec

PYBIND11_MODULE(_mmrec_fast, module) {
  constexpr auto kBorrowed = py::return_value_policy::reference;
  mmrec::bind_kernels(module);
  module.def("cpu_kernels", &mmrec::cpu_kernels, kBorrowed);
  module.def("stop_threads", &mmrec::stop_threads);
  module.def("has_openmp", &mmrec::has_openmp);
  const mmrec::BuildFacts facts = mmrec::build_facts();
  module.attr("cuda_kernels") = py::cast(facts.cuda_kernels, kBorrowed);
  module.attr("cuda_architectures") = facts.cuda_architectures;
  module.attr("cuda_release") = facts.cuda_release;
  module.attr("no_cuda_reason") = facts.no_cuda_reason;
  module.attr("source_hashes") = facts.source_hashes;
}
