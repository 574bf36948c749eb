// Graph-based segmentation (Felzenszwalb and Huttenlocher 2004).
#pragma once

#include "host/image.h"

namespace rcnn::search {

struct Segments {
  int count;
  std::vector<int> labels;  // per pixel
};

// The pixels' four-neighbour graph, sorted once for every scale.
class PixelGraph {
 public:
  explicit PixelGraph(const Image& image);

  // A larger `k` gives larger segments. None has under `least_size` pixels, unless the image has.
  Segments segment(int k, int least_size) const;

 private:
  static constexpr int kStepsPerUnit = 8, kWeights = 443 * kStepsPerUnit;  // up to 255 * sqrt(3)

  int width_, pixels_;
  std::vector<uint32_t> edges_;  // 2 * pixel, plus 1 if it points down and not right
  std::vector<int> ends_;        // of each weight's edges
};

}  // namespace rcnn::search
