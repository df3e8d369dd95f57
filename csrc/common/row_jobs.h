// Every job that is written against common/rows.h. Each device runs them all with one driver.
#pragma once

#include <variant>

#include "common/edge_softmax.h"
#include "common/history_attention.h"
#include "common/modal_attention.h"
#include "common/normalize.h"
#include "common/prune.h"
#include "common/scale_edges.h"
#include "common/softmax.h"

namespace mmrec {

using RowJob = std::variant<AddNormalized, ModalAttention, ModalAttentionGradients, Uniforms,
                            SoftmaxLoss, ScaleEdges, PruneEdges, EdgeSoftmax, HistoryAttention>;

}  // namespace mmrec
