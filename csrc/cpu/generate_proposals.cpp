#include "kernels/generate_proposals.h"

#include "cpu/select.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

// The indices of the anchors whose logit is not below `cut`, in any order.
template <class S>
std::vector<uint32_t> find_not_below(const ProposalLevel& level, int64_t image, Compute<S> cut) {
  const FeatureMap& map = level.objectness;
  const int64_t shapes = level.anchors_per_cell, width = map.width;
  std::vector<uint32_t> found;
  // Scans `count` adjacent logits, whose indices are `step` apart.
  const auto scan = [&](int64_t offset, int64_t count, int64_t index, int64_t step) {
    for_each_not_below(static_cast<const S*>(map.data) + offset, count, cut,
                       [&](int64_t i) { found.push_back(uint32_t(index + i * step)); });
  };
  for (int64_t row = 0; row < map.height; ++row) {
    const int64_t first = row * width * shapes;
    if (map.column_stride == 1) {
      for (int64_t a = 0; a < shapes; ++a)
        scan(map.offset(image, a, row, 0), width, first + a, shapes);
    } else if (map.channel_stride == 1 && map.column_stride == shapes) {
      scan(map.offset(image, 0, row, 0), width * shapes, first, 1);
    } else {
      for (int64_t i = 0; i < width * shapes; ++i) {
        scan(map.offset(image, i % shapes, row, i / shapes), 1, first + i, 1);
      }
    }
  }
  return found;
}

template <class T>
void select_in_level(const ProposalParams& p, int64_t image, int level) {
  const ProposalLevel& own = p.levels[level];
  if (own.slots == 0) return;
  const auto logit_at = [&](uint32_t i) { return p.logit<T>(image, level, p.locate(level, i)); };
  const auto ranked = rank_best(own.anchors(), own.slots, -T(INFINITY), logit_at, [&](T cut) {
    std::vector<uint32_t> found;
    with_storage_type(p.objectness_dtype, [&](auto type) {
      found = find_not_below<decltype(type)>(own, image, Compute<decltype(type)>(cut));
    });
    return found;
  });
  for (int64_t rank = 0; rank < own.slots; ++rank)
    p.propose<T>(image, level, rank, ranked[rank].index);
}

}  // namespace

void select_proposals(const ProposalParams& p, Device&) {
  with_compute_type(p.list.dtype, [&](auto type) {
    const int64_t batch = p.list.batch;
    parallel_tasks(batch * p.level_count, 200.0 * batch * p.list.count, [&](int64_t task) {
      select_in_level<decltype(type)>(p, task % batch, int(task / batch));
    });
  });
}

}  // namespace rcnn
