#include "host/selective_search.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <random>
#include <tuple>

#include "host/grouping.h"

namespace rcnn::search {
namespace {

struct Plan {
  int most_pixels;
  std::vector<ColourSpace> spaces;
  std::vector<int> scales;
  std::vector<Strategy> strategies;
};

// The paper's table 4.
Plan make_plan(bool quality) {
  using enum ColourSpace;
  const Strategy all = {true, true, true, true}, no_colour = {false, true, true, true};
  if (!quality) return {1 << 18, {kHsv, kLab}, {50, 100}, {all, no_colour}};
  return {1 << 20,
          {kHsv, kLab, kNormalisedRgI, kHue, kIntensity},
          {50, 100, 150, 300},
          {all, no_colour, {false, false, false, true}, {false, false, true, false}}};
}

template <class Body>
void run_tasks(int tasks, int threads, Body body) {
  std::atomic<int> next{0};
  const auto work = [&] {
    for (int task; (task = next++) < tasks;) body(task);
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::min(tasks, threads); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

struct Ranked {
  Box<int> box;
  float rank;

  auto corners() const { return std::tie(box.x1, box.y1, box.x2, box.y2); }
};

// The paper's ranking: a region's distance from the top of its hierarchy times a random number, so
// that large regions come early but not alone. A box that occurs twice keeps its better rank.
std::vector<Ranked> rank(const std::vector<std::vector<Box<int>>>& hierarchies) {
  std::mt19937 random(0);
  std::vector<Ranked> all;
  for (const auto& boxes : hierarchies) {
    for (size_t i = 0; i < boxes.size(); ++i)
      all.push_back({boxes[i], (boxes.size() - i) * float(random())});
  }
  std::sort(all.begin(), all.end(), [](auto& a, auto& b) {
    return std::pair(a.corners(), a.rank) < std::pair(b.corners(), b.rank);
  });
  const auto same_box = [](auto& a, auto& b) { return a.corners() == b.corners(); };
  all.erase(std::unique(all.begin(), all.end(), same_box), all.end());
  std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.rank < b.rank; });
  return all;
}

}  // namespace

std::vector<Box<float>> selective_search(const PhotoView& photo, bool quality, int threads) {
  const Plan plan = make_plan(quality);
  const Image rgb = shrink(photo, plan.most_pixels);
  const int spaces = int(plan.spaces.size()), scales = int(plan.scales.size());

  std::vector<std::optional<PixelGraph>> graphs(spaces);
  std::vector<PixelBins> bins(spaces);
  run_tasks(spaces, threads, [&](int space) {
    const Image image = convert(rgb, plan.spaces[space]), blurred = blur(image);
    graphs[space].emplace(blurred);
    bins[space] = find_bins(image, blurred);
  });

  std::vector<std::vector<Box<int>>> hierarchies(spaces * scales * plan.strategies.size());
  run_tasks(spaces * scales, threads, [&](int task) {
    const int space = task % spaces, k = plan.scales[task / spaces];
    const Regions regions(graphs[space]->segment(k, k), bins[space], rgb.width);
    for (size_t i = 0; i < plan.strategies.size(); ++i) {
      hierarchies[task * plan.strategies.size() + i] = regions.group(plan.strategies[i]);
    }
  });

  std::vector<Box<float>> boxes;
  const auto across = [&](int x) { return float(x * photo.width / rgb.width); };
  const auto down = [&](int y) { return float(y * photo.height / rgb.height); };
  for (const Ranked& one : rank(hierarchies)) {
    boxes.push_back({across(one.box.x1), down(one.box.y1), across(one.box.x2), down(one.box.y2)});
  }
  return boxes;
}

}  // namespace rcnn::search
