#include "host/segmentation.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rcnn::search {
namespace {

class Forest {
 public:
  explicit Forest(int count) : links_(count, -1) {}

  int root(int node) {
    int top = node;
    while (links_[top] >= 0) top = links_[top];
    if (top != node) links_[node] = top;
    return top;
  }

  int size(int root) const { return -links_[root]; }

  // Returns the new root.
  int join(int a, int b) {
    if (size(a) < size(b)) std::swap(a, b);
    links_[a] += links_[b];
    return links_[b] = a;
  }

 private:
  std::vector<int> links_;  // a parent, or minus the size of a root's tree
};

}  // namespace

// Weights are rounded to an eighth of a grey level, so that one counting pass sorts them.
PixelGraph::PixelGraph(const Image& image)
    : width_(image.width), pixels_(image.pixels()), ends_(kWeights + 1) {
  std::vector<uint16_t> weights[2];
  for (int down = 0; down < 2; ++down) {
    const int step = down ? width_ : 1;
    const float *a = image.planes[0].data(), *b = image.planes[1].data(),
                *c = image.planes[2].data();
    std::vector<uint16_t>& own = weights[down];
    own.resize(pixels_, kWeights);  // marks an edge that leaves the image
    for (int i = 0, count = pixels_ - step; i < count; ++i) {
      const float x = a[i] - a[i + step], y = b[i] - b[i + step], z = c[i] - c[i + step];
      own[i] =
          uint16_t(int(std::min(kStepsPerUnit * std::sqrt(x * x + y * y + z * z), kWeights - 1.f)));
    }
    for (int i = width_ - 1; !down && i < pixels_; i += width_) own[i] = kWeights;
  }
  for (int i = 0; i < pixels_; ++i) ++ends_[weights[0][i]], ++ends_[weights[1][i]];
  for (int weight = 0, start = 0; weight <= kWeights; ++weight)
    start += std::exchange(ends_[weight], start);
  edges_.resize(2 * pixels_);
  for (int i = 0; i < 2 * pixels_; ++i) edges_[ends_[weights[i % 2][i / 2]]++] = i;
}

Segments PixelGraph::segment(int k, int least_size) const {
  Forest forest(pixels_);
  const auto roots = [&](uint32_t edge) {
    return std::pair(forest.root(edge / 2), forest.root(edge / 2 + (edge % 2 ? width_ : 1)));
  };
  const int tolerance = k * kStepsPerUnit;
  std::vector<uint16_t> limits(pixels_, tolerance);  // the heaviest edge that a root still accepts
  std::vector<uint32_t> refused;
  for (int weight = 0, i = 0; weight < kWeights; ++weight) {
    for (; i < ends_[weight]; ++i) {
      const auto [a, b] = roots(edges_[i]);
      if (a == b) continue;
      if (weight > std::min(limits[a], limits[b])) {
        refused.push_back(edges_[i]);
      } else {
        const int root = forest.join(a, b);
        limits[root] = uint16_t(weight + tolerance / forest.size(root));
      }
    }
  }
  for (const uint32_t edge : refused) {
    const auto [a, b] = roots(edge);
    if (a != b && std::min(forest.size(a), forest.size(b)) < least_size) forest.join(a, b);
  }

  Segments segments = {0, std::vector<int>(pixels_, -1)};
  for (int i = 0; i < pixels_; ++i) {
    int& label = segments.labels[forest.root(i)];
    if (label < 0) label = segments.count++;
    segments.labels[i] = label;
  }
  return segments;
}

}  // namespace rcnn::search
