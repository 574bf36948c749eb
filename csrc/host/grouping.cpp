#include "host/grouping.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <queue>
#include <tuple>

namespace rcnn::search {
namespace {

constexpr int kColourBins = 25, kMagnitudes = 10, kDirections = 8;

// A background that takes in thousands of specks, one at a time, must not be compared with all the
// others after each. So a region with more neighbours than this is compared with them again only
// once it has grown by this share. Fewer neighbours or more growth is quicker, and strays further
// from the exact order of merges.
constexpr size_t kManyNeighbours = 256;
constexpr float kGrowthBetweenComparisons = 1.f / 64;

// Eight separate sums let the compiler use vectors without reordering any of them.
float common_mass(const float* a, const float* b, int count) {
  float sums[8] = {};
  for (int i = 0; i < count; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += smaller(a[i + lane], b[i + lane]);
  }
  return std::accumulate(sums, sums + 8, 0.f);
}

void sort_unique(std::vector<int>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

// The paper gives a pixel a magnitude in each of eight directions. Counting it once, in its
// gradient's own direction, is an eighth of the work.
PixelBins find_bins(const Image& image, const Image& blurred) {
  PixelBins bins;
  const int pixels = image.pixels(), width = image.width;
  for (int c = 0; c < 3; ++c) {
    bins[c].resize(pixels);
    bins[3 + c].resize(pixels);
    const float* __restrict sharp = image.planes[c].data();
    const float* __restrict smooth = blurred.planes[c].data();
    uint8_t* __restrict colour = bins[c].data();
    uint8_t* __restrict texture = bins[3 + c].data();
    for (int i = 0; i < pixels; ++i) {
      colour[i] = uint8_t(int(clamp_index(sharp[i], 0.f, 255.f) * (kColourBins / 256.f)));
    }
    // Pixels on the border have no gradient, and stay in bin 0.
    for (int row = width; row < pixels - width; row += width) {
      for (int i = row + 1; i < row + width - 1; ++i) {
        const float x = smooth[i + 1] - smooth[i - 1], y = smooth[i + width] - smooth[i - width];
        const int direction = (x < 0 ? 4 : 0) + (y < 0 ? 2 : 0) + (x * x < y * y ? 1 : 0);
        const float strength = std::sqrt(std::sqrt(x * x + y * y));  // most gradients are weak
        texture[i] = uint8_t(direction * kMagnitudes + int(smaller(strength, kMagnitudes - 1.f)));
      }
    }
  }
  return bins;
}

Regions::Regions(const Segments& segments, const PixelBins& bins, int width)
    : regions_(segments.count, {{INT_MAX, INT_MAX, 0, 0}, 0, {}, {}}),
      pixel_share_(1.f / segments.labels.size()) {
  const int* labels = segments.labels.data();
  const int height = int(segments.labels.size()) / width;
  const auto link = [&](int a, int b) {
    std::vector<int>& known = regions_[a].neighbours;
    if (a != b && (known.empty() || known.back() != b)) known.push_back(b);
  };
  for (int y = 0; y < height; ++y) {
    for (int x = 0, i = y * width; x < width;) {
      const int label = labels[i], first = x;
      Region& region = regions_[label];
      for (; x < width && labels[i] == label; ++x, ++i) {
        for (int c = 0; c < 3; ++c) {
          ++region.histograms[c * kColourBins + bins[c][i]];
          ++region.histograms[kColourValues + c * kDirections * kMagnitudes + bins[3 + c][i]];
        }
        if (y > 0) link(label, labels[i - width]);
      }
      if (x < width) link(label, labels[i]);
      region.size += x - first;
      region.box = enclosure(region.box, {first, y, x, y + 1});
    }
  }
  for (Region& region : regions_) sort_unique(region.neighbours);
  for (int a = 0; a < segments.count; ++a) {
    for (const int b : regions_[a].neighbours) regions_[b].neighbours.push_back(a);
  }
  for (Region& region : regions_) {
    sort_unique(region.neighbours);
    for (float& value : region.histograms) value *= 1.f / (3 * region.size);
  }
}

float Regions::similarity(const Region& a, const Region& b, Strategy strategy) const {
  const int first = strategy.colour ? 0 : kColourValues,
            end = strategy.texture ? kValues : kColourValues;
  float total = common_mass(a.histograms.data() + first, b.histograms.data() + first, end - first);
  if (strategy.size) total -= (a.size + b.size) * pixel_share_;
  if (strategy.fill) total -= (enclosure(a.box, b.box).area() - a.size - b.size) * pixel_share_;
  return total;
}

// A merged region takes the place of one of its parts. A pair in the queue is stale if either place
// has changed since it was queued.
std::vector<Box<int>> Regions::group(Strategy strategy) const {
  struct Pair {
    float similarity;
    int a, b, time;
    bool operator<(const Pair& other) const {
      return std::tie(similarity, a, b) < std::tie(other.similarity, other.a, other.b);
    }
  };
  std::vector<Region> regions = regions_;
  const int count = int(regions.size());
  std::vector<int> changed(count), owner(count), compared_size(count);
  std::iota(owner.begin(), owner.end(), 0);
  std::priority_queue<Pair> queue;
  std::vector<Box<int>> boxes;
  for (int a = 0; a < count; ++a) {
    boxes.push_back(regions[a].box);
    compared_size[a] = regions[a].size;
    for (const int b : regions[a].neighbours) {
      if (a < b) queue.push({similarity(regions[a], regions[b], strategy), a, b, 0});
    }
  }

  // Queues a region's pairs with these neighbours, after replacing each by what it is now part of.
  const auto compare = [&](int place, std::vector<int>& neighbours, int time) {
    for (int& neighbour : neighbours) {
      while (owner[neighbour] != neighbour) neighbour = owner[neighbour] = owner[owner[neighbour]];
    }
    std::erase(neighbours, place);
    sort_unique(neighbours);
    for (const int b : neighbours)
      queue.push({similarity(regions[place], regions[b], strategy), place, b, time});
  };
  const auto keeps_its_pairs = [&](int place, int taken_in) {
    return regions[place].neighbours.size() > kManyNeighbours &&
           regions[place].size + regions[taken_in].size <
               compared_size[place] * (1 + kGrowthBetweenComparisons);
  };

  for (int time = 0; time < count - 1;) {
    const Pair pair = queue.top();
    queue.pop();
    if (larger(changed[pair.a], changed[pair.b]) > pair.time) continue;
    int place = pair.a, taken_in = pair.b;
    if (keeps_its_pairs(taken_in, place)) std::swap(place, taken_in);
    const bool keeps_pairs = keeps_its_pairs(place, taken_in);

    Region &whole = regions[place], &part = regions[taken_in];
    const float share = float(part.size) / (whole.size + part.size);
    for (int i = 0; i < kValues; ++i)
      whole.histograms[i] += share * (part.histograms[i] - whole.histograms[i]);
    whole.size += part.size;
    boxes.push_back(whole.box = enclosure(whole.box, part.box));
    owner[taken_in] = place;
    changed[taken_in] = ++time;

    if (keeps_pairs) compare(place, part.neighbours, time);
    whole.neighbours.insert(whole.neighbours.end(), part.neighbours.begin(), part.neighbours.end());
    if (keeps_pairs) continue;
    changed[place] = time;
    compared_size[place] = whole.size;
    compare(place, whole.neighbours, time);
  }
  return boxes;
}

}  // namespace rcnn::search
