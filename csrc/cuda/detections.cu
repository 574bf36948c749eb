#include "cuda/for_each.cuh"
#include "kernels/detections.h"

namespace rcnn {
namespace {

template <class T>
struct Gather {
  GatherParams p;
  __device__ void operator()(int64_t at) const { p.gather<T>(at); }
};

// The words travel as a launch's arguments.
struct WriteWords {
  static constexpr int64_t kMost = 128;
  uint32_t* to;
  uint32_t words[kMost];
  __device__ void operator()(int64_t i) const { to[i] = words[i]; }
};

}  // namespace

void gather_detections(const GatherParams& p, Device& device) {
  with_compute_type(p.list.dtype, [&](auto type) {
    for_each_item(device, p.list.batch * p.max_output, Gather<decltype(type)>{p});
  });
}

void send_words(void* to, const void* from, int64_t words, Device& device) {
  for (int64_t first = 0; first < words; first += WriteWords::kMost) {
    const int64_t count = smaller(words - first, int64_t{WriteWords::kMost});
    WriteWords write = {static_cast<uint32_t*>(to) + first, {}};
    memcpy(write.words, static_cast<const uint32_t*>(from) + first, count * sizeof(uint32_t));
    for_each_item(device, count, write);
  }
}

}  // namespace rcnn
