#include "kernels/decode_boxes.h"

#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr int kRun = 256;

// A plain loop over arrays that cannot overlap, which the compiler turns into vector code.
template <class T>
void decode_run(const BoxCoding coding, const Deltas<T>* __restrict deltas,
                const Box<T>* __restrict boxes, Box<T>* __restrict decoded, int count) {
  for (int i = 0; i < count; ++i) {
    const Box<T> box = coding.decode(deltas[i], boxes[i]);
    decoded[i].x1 = box.x1, decoded[i].y1 = box.y1, decoded[i].x2 = box.x2, decoded[i].y2 = box.y2;
  }
}

template <class T>
void decode_range(const DecodeParams& p, int64_t begin, int64_t end) {
  const Box<T>* box = static_cast<const Box<T>*>(p.boxes) + begin / p.classes;
  for (int64_t own_class = begin % p.classes; begin < end; begin += kRun) {
    const int count = int(smaller<int64_t>(kRun, end - begin));
    Box<T> boxes[kRun];
    for (int i = 0; i < count; ++i) {
      boxes[i] = *box;
      if (++own_class == p.classes) own_class = 0, ++box;
    }
    decode_run(p.coding, static_cast<const Deltas<T>*>(p.deltas) + begin, boxes,
               static_cast<Box<T>*>(p.decoded) + begin, count);
  }
}

}  // namespace

void decode_boxes(const DecodeParams& p, Device&) {
  const int64_t total = p.count * p.classes;
  with_compute_type(p.dtype, [&](auto type) {
    parallel_pieces(total, 16 * kRun, 15.0 * total, [&](int64_t begin, int64_t end) {
      decode_range<decltype(type)>(p, begin, end);
    });
  });
}

void decode_boxes_backward(const DecodeParams& p, Device&) {
  with_compute_type(p.dtype, [&](auto type) {
    parallel_pieces(p.count, ceil_div(1024, p.classes), 100.0 * p.count * p.classes,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t box = begin; box < end; ++box)
                        p.differentiate<decltype(type)>(box);
                    });
  });
}

}  // namespace rcnn
