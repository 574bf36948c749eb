// A bounding-volume tree with one child per SIMD lane. It finds the boxes that a given box
// suppresses without visiting those that are far away or of a very different size.
#pragma once

#include <vector>

#include "cpu/rotated_lanes.h"
#include "cpu/spatial_order.h"
#include "cpu/threads.h"

namespace rcnn {

template <class Stored>
class BoxTree {
  using T = NumberOf<Stored>;
  using Sized = SizedOf<Stored>;

 public:
  // `threshold` is not negative, so boxes that do not meet never suppress each other.
  BoxTree(const Stored* boxes, int64_t count, T threshold)
      : threshold_(threshold), slots_(count), leaves_(ceil_div(count, L)), hits_(leaves_.size()) {
    const Sorter<uint32_t> order = order_of(boxes, count);
    std::vector<Node> nodes(ceil_div(leaves_.size(), L), empty_node());
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      Stored members[L];
      const int size = int(smaller<int64_t>(L, count - leaf * L));
      for (int lane = 0; lane < size; ++lane) {
        const uint32_t slot = uint32_t(leaf * L + lane);
        slots_[order[slot].index] = slot;
        members[lane] = boxes[order[slot].index];
      }
      leaves_[leaf] = sized(load_boxes(members, size));
      summary_of(as_node(leaves_[leaf])).write(nodes[leaf / L], leaf % L);
    }
    for (levels_.push_back(std::move(nodes)); levels_.back().size() > 1;) {
      levels_.push_back(parents_of(levels_.back()));
    }
    if (count > kFitInCache) find_lonely_boxes();
  }

  void suppress_with(const Sized& box) {
    search(box, [&](int64_t leaf, uint32_t lanes) {
      hits_[leaf] |= lanes;
      levels_[0][leaf / L].finished |= uint32_t(hits_[leaf] == first_lanes<V>(L)) << leaf % L;
      return false;
    });
  }

  // True only of a box that suppresses no other in the tree.
  bool is_known_lonely(int64_t index) const {
    return !lonely_.empty() && lonely_[slots_[index] / L] >> slots_[index] % L & 1;
  }

  bool is_suppressed(int64_t index) const {
    return hits_[slots_[index] / L] >> slots_[index] % L & 1;
  }

 private:
  using V = Vec<T>;
  static constexpr int L = kLanes<V>, kFitInCache = 1 << 13;

  // Lane i describes everything under child i.
  struct Node {
    Box<V> bounds;
    V least_area, most_area;
    uint32_t finished;  // a bit for each child that is a leaf with no box left to suppress
  };

  struct Summary {
    Box<T> bounds = {kLargest<T>, kLargest<T>, -kLargest<T>, -kLargest<T>};
    T least_area = kLargest<T>, most_area = 0;

    void write(Node& node, int lane) const {
      set_lane(node.bounds, lane, bounds);
      node.least_area[lane] = least_area;
      node.most_area[lane] = most_area;
    }
  };

  static Node empty_node() {
    Node node{};
    for (int lane = 0; lane < L; ++lane) Summary().write(node, lane);
    return node;
  }

  static RCNN_INLINE Node as_node(const SizedLanes<Stored>& leaf) {
    const auto usable = is_proper(leaf);
    const V far = splat<V>(kLargest<T>);
    const Box<V> bounds = {usable ? leaf.box.x1 : far, usable ? leaf.box.y1 : far,
                           usable ? leaf.box.x2 : -far, usable ? leaf.box.y2 : -far};
    return {bounds, usable ? leaf.area : far, usable ? leaf.area : V{}, 0};
  }

  static RCNN_INLINE Summary summary_of(const Node& node) {
    const Box<V>& all = node.bounds;
    return {{least_lane(all.x1), least_lane(all.y1), -least_lane(-all.x2), -least_lane(-all.y2)},
            least_lane(node.least_area),
            -least_lane(-node.most_area)};
  }

  static std::vector<Node> parents_of(const std::vector<Node>& children) {
    std::vector<Node> parents(ceil_div(children.size(), L), empty_node());
    for (size_t i = 0; i < children.size(); ++i)
      summary_of(children[i]).write(parents[i / L], i % L);
    return parents;
  }

  static Sorter<uint32_t> order_of(const Stored* boxes, int64_t count) {
    if constexpr (std::is_same_v<Stored, Box<T>>) {
      return SpatialOrder<T>(boxes, count).sorted();
    } else {
      Buffer<Box<T>> enclosures(count);
      for (int64_t i = 0; i < count; i += L) {
        store_boxes(&enclosures[i], sized(load_boxes(boxes + i, count - i)).box, count - i);
      }
      return SpatialOrder<T>(enclosures.data(), count).sorted();
    }
  }

  // Searches in the order of the scores jump all over the tree. In the tree's own order they stay
  // in cache and share out among threads, which pays if they spare most boxes a search later.
  void find_lonely_boxes() {
    constexpr int kSamples = 128;
    const int64_t leaves = leaves_.size();
    int lonely = 0;
    for (int i = 0; i < kSamples; ++i) lonely += is_lonely(leaves * i / kSamples, i % L);
    if (3 * lonely < 2 * kSamples) return;
    lonely_.resize(leaves);
    parallel_pieces(leaves, 64, 100.0 * L * leaves, [&](int64_t begin, int64_t end) {
      for (int64_t leaf = begin; leaf < end; ++leaf) {
        for (int lane = 0; lane < L; ++lane) lonely_[leaf] |= is_lonely(leaf, lane) << lane;
      }
    });
  }

  bool is_lonely(int64_t own_leaf, int lane) const {
    return !search(box_in_lane(leaves_[own_leaf], lane), [&](int64_t leaf, uint32_t lanes) {
      return (lanes & ~((leaf == own_leaf) << lane)) != 0;
    });
  }

  // Calls `found(leaf, the lanes that `box` suppresses)` until that returns true, and tells if it
  // did.
  template <class Found>
  bool search(const Sized& box, Found found) const {
    // No IoU is above 1, but the bounds, with their margin, could not tell.
    return is_proper(box) && threshold_ < 1 &&
           search_under(broadcast(box), int(levels_.size()) - 1, 0, found);
  }

  template <class Found>
  bool search_under(const SizedLanes<Stored>& box, int level, int64_t index, Found& found) const {
    const Node& node = levels_[level][index];
    uint32_t children =
        ~node.finished &
        lanes_where(may_hold_rival(node.bounds, node.least_area, node.most_area, box, threshold_));
    const V threshold = splat<V>(threshold_);
    for (; children; children &= children - 1) {
      const int64_t child = index * L + __builtin_ctz(children);
      if (level > 0
              ? search_under(box, level - 1, child, found)
              : found(child, lanes_greater(iou_from(threshold, box, leaves_[child]), threshold))) {
        return true;
      }
    }
    return false;
  }

  const T threshold_;
  Buffer<uint32_t> slots_;  // where each box is among the leaves' lanes
  std::vector<SizedLanes<Stored>> leaves_;
  std::vector<uint32_t> hits_, lonely_;    // per leaf, a bit for each lane
  std::vector<std::vector<Node>> levels_;  // from the leaves' parents up to the root
};

}  // namespace rcnn
