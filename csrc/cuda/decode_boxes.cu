#include "cuda/for_each.cuh"
#include "kernels/decode_boxes.h"

namespace rcnn {
namespace {

template <class T>
struct Decode {
  DecodeParams p;
  __device__ void operator()(int64_t at) const {
    static_cast<Box<T>*>(p.decoded)[at] =
        p.coding.decode(static_cast<const Deltas<T>*>(p.deltas)[at],
                        static_cast<const Box<T>*>(p.boxes)[at / p.classes]);
  }
};

template <class T>
struct Differentiate {
  DecodeParams p;
  __device__ void operator()(int64_t box) const { p.differentiate<T>(box); }
};

}  // namespace

void decode_boxes(const DecodeParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    for_each_item(device, p.count * p.classes, Decode<decltype(type)>{p});
  });
}

void decode_boxes_backward(const DecodeParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    for_each_item(device, p.count, Differentiate<decltype(type)>{p});
  });
}

}  // namespace rcnn
