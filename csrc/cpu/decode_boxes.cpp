#include "kernels/decode_boxes.h"

#include <algorithm>

#include "cpu/quads.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr int kRun = 256;

// `count` is a multiple of the lanes. The coding is a copy, so that no store can change it.
template <class T>
void decode_run(const BoxCoding coding, const Deltas<T>* deltas, const Box<T>* boxes,
                Box<T>* decoded, int count) {
  using V = Vec<T>;
  for (int i = 0; i < count; i += kLanes<V>) {
    store_quads(decoded + i,
                coding.decode(load_quads<Deltas<V>>(deltas + i), load_quads<Box<V>>(boxes + i)));
  }
}

template <class T>
void decode_range(const DecodeParams& p, int64_t begin, int64_t end) {
  const Box<T>* box = static_cast<const Box<T>*>(p.boxes) + begin / p.classes;
  int64_t classes_left = p.classes - begin % p.classes;
  for (; begin < end; begin += kRun) {
    const int count = int(smaller<int64_t>(kRun, end - begin));
    Box<T> repeated[kRun];
    const Box<T>* boxes = p.classes == 1 ? std::exchange(box, box + count) : repeated;
    for (int done = 0; p.classes > 1 && done < count;) {
      const int copies = int(smaller<int64_t>(classes_left, count - done));
      std::fill_n(repeated + done, copies, Box<T>(*box));
      done += copies;
      classes_left -= copies;
      if (classes_left == 0) classes_left = p.classes, ++box;
    }
    const Deltas<T>* deltas = static_cast<const Deltas<T>*>(p.deltas) + begin;
    Box<T>* decoded = static_cast<Box<T>*>(p.decoded) + begin;
    const int whole = count - count % kLanes<Vec<T>>;
    decode_run(p.coding, deltas, boxes, decoded, whole);
    for (int i = whole; i < count; ++i) decoded[i] = p.coding.decode(deltas[i], boxes[i]);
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
