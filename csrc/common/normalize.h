// Rows scaled to length 1, as torch.nn.functional.normalize scales them.
#pragma once

#include "common/rows.h"

namespace mmrec {

// With z = x, or z = (1 - share) x + share a b where a and b are given:
// out = z / max(|z|, 1e-12) + other, which is optional. If `backward`, `other` is the gradient of
// that, and `out`, `a_grad` and `b_grad` get those of x, a and b.
struct AddNormalized {
  View x;
  View a;
  View b;
  double share;
  View other;
  bool backward;
  View out;
  View a_grad;
  View b_grad;

  MMREC_SHARED int64_t count() const { return x.rows; }
  int64_t cost() const { return x.rows * x.cols; }
  DType dtype() const { return x.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    constexpr T kShortest = 1e-12;
    const int64_t width = x.cols;
    const bool mixed = a.data != nullptr;
    const T *xs = x.row<T>(row), *as = a.row<T>(row), *bs = b.row<T>(row),
            *others = other.row<T>(row);
    const T part = share, rest = 1 - share;
    const auto z_at = [&](auto at) {
      return mixed ? rest * at.load(xs) + part * at.load(as) * at.load(bs) : at.load(xs);
    };
    typename Lanes::Values squares{}, products{};
    lanes.each(width, [&](auto at) {
      const auto z = z_at(at);
      squares += z * z;
      if (backward) products += z * at.load(others);
    });
    const T length = std::sqrt(lanes.sum(squares)), scale = 1 / greater(length, kShortest);
    T* to = out.row<T>(row);
    if (other.data == nullptr) {
      return lanes.each(width, [&](auto at) { at.store(to, scale * z_at(at)); });
    }
    if (!backward) {
      return lanes.each(width, [&](auto at) { at.store(to, scale * z_at(at) + at.load(others)); });
    }
    const T along = length < kShortest ? 0 : lanes.sum(products) * scale * scale;
    lanes.each(width, [&](auto at) {
      const auto change = scale * (at.load(others) - along * z_at(at));
      at.store(to, mixed ? rest * change : change);
      if (!mixed) return;
      at.store(a_grad.row<T>(row), part * change * at.load(bs));
      at.store(b_grad.row<T>(row), part * change * at.load(as));
    });
  }
};

}  // namespace mmrec
