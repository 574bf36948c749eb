#include "cpu/mask_bits.h"

namespace rcnn {

void masks_to_boxes(const Masks& masks, Box<float>* boxes, Device&) {
  for_each_mask(masks, [&](int64_t i) {
    boxes[i] = box_of_pixels(MaskReader(masks, i).bounds(), masks.transposed);
  });
}

}  // namespace rcnn
