#include "kernels/detections.h"

namespace rcnn {

void gather_detections(const GatherParams& p, Device&) {
  with_compute_type(p.list.dtype, [&](auto type) {
    for (int64_t at = 0; at < p.list.batch * p.max_output; ++at) p.gather<decltype(type)>(at);
  });
}

void send_words(void* to, const void* from, int64_t words, Device& device) {
  device.copy(to, from, words * sizeof(uint32_t));
}

}  // namespace rcnn
