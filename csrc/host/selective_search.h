// Selective search (Uijlings et al. 2013).
#pragma once

#include "geometry/box.h"
#include "host/image.h"

namespace rcnn::search {

// Distinct boxes, the most promising first. The thread count does not change them.
std::vector<Box<float>> selective_search(const PhotoView& photo, bool quality, int threads);

}  // namespace rcnn::search
