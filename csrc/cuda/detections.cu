#include "cuda/for_each.cuh"
#include "kernels/detections.h"

namespace rcnn {
namespace {

template <class T>
struct Gather {
  GatherParams p;
  __device__ void operator()(int64_t at) const { p.gather<T>(at); }
};

}  // namespace

void gather_detections(const GatherParams& p, Device& device) {
  with_compute_type(p.list.dtype, [&](auto type) {
    for_each_item(device, p.list.batch * p.max_output, Gather<decltype(type)>{p});
  });
}

}  // namespace rcnn
