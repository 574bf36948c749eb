#include "cuda/for_each.cuh"
#include "kernels/postprocess_detections.h"

namespace rcnn {
namespace {

template <class T>
struct Consider {
  DetectionParams p;
  __device__ void operator()(int64_t at) const {
    p.consider<T>(at / p.list.count, at % p.list.count, at % p.list.count);
  }
};

}  // namespace

int64_t detection_slots(const DetectionParams& p) { return p.rois * p.classes; }

void select_detections(const DetectionParams& p, Device& device) {
  with_compute_type(p.list.dtype, [&](auto type) {
    for_each_item(device, p.list.batch * p.list.count, Consider<decltype(type)>{p});
  });
}

}  // namespace rcnn
