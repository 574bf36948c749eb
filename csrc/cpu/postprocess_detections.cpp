#include "kernels/postprocess_detections.h"

#include "cpu/simd.h"
#include "cpu/threads.h"

namespace rcnn {

namespace {

// Calls `visit(first pair, lanes that pass the threshold)` for each vector of an image's scores.
template <class T, class Visit>
void for_each_passing(const DetectionParams& p, int64_t image, Visit visit) {
  using V = Vec<T>;
  const int64_t pairs = p.rois * p.classes;
  const T* scores = static_cast<const T*>(p.scores) + image * pairs;
  const V threshold = splat<V>(T(p.score_threshold));
  int64_t first = 0;
  for (; first + kLanes<V> <= pairs; first += kLanes<V>) {
    visit(first, lanes_greater(load<V>(scores + first), threshold));
  }
  const uint32_t present = first_lanes<V>(pairs - first);
  visit(first, present & lanes_greater(load_first<V>(scores + first, pairs - first), threshold));
}

}  // namespace

int64_t detection_slots(const DetectionParams& p) {
  int64_t most = 0;
  with_compute_type(p.list.dtype, [&](auto type) {
    for (int64_t image = 0; image < p.list.batch; ++image) {
      int64_t count = 0;
      for_each_passing<decltype(type)>(
          p, image, [&](int64_t, uint32_t lanes) { count += __builtin_popcount(lanes); });
      most = larger(most, count);
    }
  });
  return most;
}

void select_detections(const DetectionParams& p, Device&) {
  with_compute_type(p.list.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_tasks(p.list.batch, 100.0 * p.list.batch * p.list.count, [&](int64_t image) {
      int64_t slot = 0;
      for_each_passing<T>(p, image, [&](int64_t first, uint32_t lanes) {
        for_each_bit(lanes, [&](int lane) {
          if (slot < p.list.count) p.consider<T>(image, first + lane, slot++);
        });
      });
      while (slot < p.list.count) p.list.skip(image, slot++);
    });
  });
}

}  // namespace rcnn
