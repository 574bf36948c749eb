#include "kernels/paste_masks.h"

#include <algorithm>

#include "cpu/memory.h"
#include "cpu/simd.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr int64_t kTaskBytes = 2 << 20;

// Makes the part of an image's rows that a mask reaches. Pixel rows between the same two rows of
// cells share those, stretched to the box's width.
template <class S>
class RowPainter {
 public:
  using T = Compute<S>;
  using V = Vec<T>;

  RowPainter(const PasteParams& p, int64_t mask, const PasteAxis<T>& columns)
      : p_(p),
        mask_(mask),
        width_(columns.end() - columns.begin()),
        samples_(width_),
        lines_(2 * width_),
        upper_(lines_.data()),
        lower_(upper_ + width_) {
    for (int x = 0; x < width_; ++x) samples_[x] = columns.sample(columns.begin() + x);
  }

  void paint(MaskSample<T> row, S* to) {
    move_to(row.low);
    for (int x = 0, width = width_; x < width; x += kLanes<V>) {
      const V upper = load_first<V>(upper_ + x, width - x);
      const V lower = load_first<V>(lower_ + x, width - x);
      store_first(to + x, blend(upper, lower, row.fraction), width - x);
    }
  }

  void paint(MaskSample<T> row, bool* __restrict to) {
    move_to(row.low);
    for (int x = 0; x < width_; ++x) to[x] = p_.passes(blend(upper_[x], lower_[x], row.fraction));
  }

 private:
  void move_to(int row) {
    if (row == upper_row_) return;
    if (row == upper_row_ + 1) {
      std::swap(upper_, lower_);
    } else {
      stretch(row, upper_);
    }
    stretch(row + 1, lower_);
    upper_row_ = row;
  }

  void stretch(int row, T* __restrict to) const {
    for (int x = 0; x < width_; ++x) to[x] = p_.along_row<S>(mask_, row, samples_[x]);
  }

  const PasteParams p_;
  const int64_t mask_;
  const int width_;
  Buffer<MaskSample<T>> samples_;
  Buffer<T> lines_;
  T *upper_, *lower_;
  int upper_row_ = INT32_MIN;
};

template <class S, class Pixel>
void paste_rows(const PasteParams& p, int64_t mask, int first_row, int end_row) {
  using T = Compute<S>;
  const PasteAxis<T> rows = p.rows<T>(mask), columns = p.columns<T>(mask);
  Pixel* image = static_cast<Pixel*>(p.images) + mask * p.height * p.width;
  // Each pixel is written once: the background is all from the end of one painted row to the next.
  int64_t written = int64_t{first_row} * p.width;
  const auto fill_up_to = [&](int64_t end) {
    const bool background = p.has_threshold && p.passes(T(0));
    memset(static_cast<void*>(image + written), background, (end - written) * sizeof(Pixel));
  };
  RowPainter<S> painter(p, mask, columns);
  for (int y = larger(first_row, rows.begin()); y < smaller(end_row, rows.end()); ++y) {
    const int64_t start = int64_t{y} * p.width;
    fill_up_to(start + columns.begin());
    painter.paint(rows.sample(y), image + start + columns.begin());
    written = start + columns.end();
  }
  fill_up_to(int64_t{end_row} * p.width);
}

template <class S, class Pixel>
void paste_all(const PasteParams& p) {
  const int64_t row_bytes = p.width * sizeof(Pixel), band = ceil_div(kTaskBytes, row_bytes);
  const int64_t bands = ceil_div(p.height, band);
  const double cost = p.count * (1000 + 1.0 * p.height * row_bytes / kVectorBytes);
  parallel_tasks(p.count * bands, cost, [&](int64_t task) {
    const int64_t first_row = task % bands * band;
    paste_rows<S, Pixel>(p, task / bands, int(first_row),
                         int(smaller<int64_t>(first_row + band, p.height)));
  });
}

}  // namespace

void paste_masks(const PasteParams& p, Device&) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    p.has_threshold ? paste_all<S, bool>(p) : paste_all<S, S>(p);
  });
}

}  // namespace rcnn
