// Every job that is written against common/rows.h. Each device runs them all with one driver.
#pragma once

#include <variant>

#include "common/edges.h"
#include "common/modal_attention.h"
#include "common/normalize.h"
#include "common/softmax.h"

namespace mmrec {

using RowJob = std::variant<AddNormalized, Attend, AttendGradients, Uniforms, SoftmaxUsers,
                            ScaleEdges, RaceEdges>;

}  // namespace mmrec
