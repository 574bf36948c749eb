#include "kernels/detections.h"

namespace rcnn {

void gather_detections(const GatherParams& p, Device&) {
  with_compute_type(p.list.dtype, [&](auto type) {
    for (int64_t at = 0; at < p.list.batch * p.max_output; ++at) p.gather<decltype(type)>(at);
  });
}

}  // namespace rcnn
