// A tree over an image's candidates with a child for each lane. Winners are marked in it as they
// are found, and a warp then looks for a candidate's rivals among the marked boxes near it alone.
#pragma once

#include "cuda/nms_lists.cuh"
#include "cuda/warp_boxes.cuh"

namespace rcnn {

// All that is under a node.
template <class T>
struct alignas(16) Subtree {
  Box<T> bounds;
  T least_area, most_area;
  uint32_t least_hash, most_hash;
};

// By group, by the classes of width and height, and then along a Z curve whose cells have that
// size. So neither the shape of the boxes nor a stray far-off one spoils the order.
template <class Rule>
struct SpatialKey {
  using Key = uint64_t;
  using T = typename Rule::T;
  static constexpr int kHashBits = 12, kClassBits = 4;

  int64_t count;
  Entries<Rule> candidates;

  static __device__ uint32_t short_hash(int64_t group) {
    return group_hash(group) >> (32 - kHashBits);
  }

  __device__ MaybeKey<Key> operator()(int64_t image, int, int64_t position) const {
    const int64_t at = image * count + position;
    if (candidates.indices[at] == kNoCandidate) return {};
    const Box<T> box = Rule::outline(candidates.shapes[at]).box;
    const int curve_bits = 64 - 2 * kClassBits - (candidates.groups ? kHashBits : 0);
    const Key key = axis_key(box.x1, box.x2, curve_bits) | axis_key(box.y1, box.y2, curve_bits)
                                                               << 1;
    const Key hash = short_hash(group_of(candidates.groups, at));
    return {(hash << (64 - kHashBits) | key) & ~Key{1}, true};  // never all ones
  }

 private:
  // The axis's class above its cell, in the even bits. Sides of a class are within four times.
  static __device__ Key axis_key(T low, T high, int curve_bits) {
    const uint32_t side_class = bit_cast<uint32_t>(float(high - low)) >> 24;
    const T cell_size = T(bit_cast<float>(side_class << 24));
    const T cell = clamp_index((low + high) / 2 / cell_size, T(-0x1p40), T(0x1p40));
    const uint32_t cells = 1u << curve_bits / 2;
    Key bits = side_class % (1 << kClassBits) * cells + uint32_t(int64_t(cell)) % cells;
    Key spaced = ~Key{0};
#pragma unroll
    for (int distance = 32; distance > 0; distance /= 2) {
      spaced ^= spaced << distance;
      bits = (bits | bits << distance) & spaced;
    }
    return bits;
  }
};

// Level 0 is the leaves, each with 32 slots for candidates; the top level is one node.
template <class Rule>
struct Tree {
  using T = typename Rule::T;
  static constexpr int kMostLevels = 7;

  int levels;  // 0: there is no tree
  uint32_t level_starts[kMostLevels + 1];
  const uint32_t* positions;  // [batch, count]: by slot
  const uint32_t* lengths;    // [batch]: the slots in use
  uint32_t* slots;            // [batch, count]: by position
  Subtree<T>* subtrees;       // [batch, nodes]
  uint32_t* marks;            // [batch, nodes]: a bit for each child that holds a winner

  __device__ __forceinline__ int64_t node_at(int64_t image, int level, uint32_t node) const {
    return image * level_starts[levels] + level_starts[level] + node;
  }

  __device__ __forceinline__ void mark(int64_t image, int64_t at) const {
    uint32_t child = slots[at];
    for (int level = 0; level < levels; ++level, child /= kWarp) {
      // Whoever first marks a node marks its parent.
      if (atomicOr(marks + node_at(image, level, child / kWarp), 1u << child % kWarp)) return;
    }
  }

  // The whole warp asks whether a winner suppresses one shape. `base` is where the image starts.
  __device__ __forceinline__ bool has_rival(const Rule& rule, const Entries<Rule>& candidates,
                                            int64_t image, int64_t base,
                                            const typename Rule::Shape& shape,
                                            int64_t group) const {
    const SizedBox<T> outline = Rule::outline(shape);
    const bool always = rule.threshold < 0;
    if (!always && (rule.threshold >= 1 || !is_proper(outline))) return false;
    const uint32_t hash = SpatialKey<Rule>::short_hash(group);
    const int lane = own_lane();
    uint32_t untried = 0;  // lane `i` holds the children that are left at level `i`
    uint32_t node = 0;
    for (int level = levels - 1;;) {
      const uint32_t child = node * kWarp + lane;
      bool passes = marks[node_at(image, level, node)] >> lane & 1;
      if (level > 0) {
        RCNN_COUNT_BOX_TEST();
        const Subtree<T> under = subtrees[node_at(image, level - 1, child)];
        passes &= (under.least_hash <= hash) & (hash <= under.most_hash) &
                  (always | may_hold_rival(under.bounds, under.least_area, under.most_area, outline,
                                           rule.threshold));
      } else if (passes) {
        const int64_t at = base + positions[base + child];
        const auto other = candidates.shapes[at];
        passes = rule.may_suppress(other, shape) && group_of(candidates.groups, at) == group &&
                 rule.suppresses(other, shape);
      }
      uint32_t children = __ballot_sync(kAllLanes, passes);
      if (level == 0 && children) return true;
      if (!children) {
        const int above = __ffs(__ballot_sync(kAllLanes, untried)) - 1;
        if (above < 0) return false;
        node >>= 5 * (above - level);
        level = above;
        children = of_lane(untried, level);
      }
      if (lane == level) untried = children & (children - 1);
      node = node * kWarp + __ffs(children) - 1;
      --level;
    }
  }
};

constexpr int kSummarizeThreads = 128;

// A warp takes a node of `level`.
template <class Rule>
RCNN_KERNEL(kSummarizeThreads) summarize_level(const NmsParams p, const __grid_constant__ Tree<Rule> tree,
                     const Entries<Rule> candidates, int level) {
  using T = typename Rule::T;
  const uint32_t nodes = tree.level_starts[level + 1] - tree.level_starts[level];
  const int64_t image = global_thread() / kWarp / nodes, base = image * p.count;
  if (image >= p.batch) return;
  const uint32_t node = uint32_t(global_thread() / kWarp % nodes),
                 child = node * kWarp + own_lane();
  Subtree<T> own = {encloses_nothing<T>(), kLargest<T>, 0, ~0u, 0};
  if (level > 0) {
    if (child < tree.level_starts[level] - tree.level_starts[level - 1]) {
      own = tree.subtrees[tree.node_at(image, level - 1, child)];
    }
  } else if (child < tree.lengths[image]) {
    const int64_t at = base + tree.positions[base + child];
    tree.slots[at] = child;
    const SizedBox<T> outline = Rule::outline(candidates.shapes[at]);
    if (is_proper(outline)) own = {outline.box, outline.area, outline.area, 0, 0};
    own.least_hash = own.most_hash = SpatialKey<Rule>::short_hash(group_of(candidates.groups, at));
  }
  const Subtree<T> all = {enclose_warp(own.bounds), least_of_warp(own.least_area),
                          most_of_warp(own.most_area), least_of_warp(own.least_hash),
                          most_of_warp(own.most_hash)};
  if (own_lane() > 0) return;
  tree.subtrees[tree.node_at(image, level, node)] = all;
  tree.marks[tree.node_at(image, level, node)] = 0;
}

template <class Rule>
Tree<Rule> build_tree(const NmsParams& p, const Entries<Rule>& candidates, Device& device) {
  Tree<Rule> tree{};
  for (int64_t nodes = p.count; nodes > 1; ++tree.levels) {
    nodes = ceil_div(nodes, kWarp);
    tree.level_starts[tree.levels + 1] = tree.level_starts[tree.levels] + uint32_t(nodes);
  }
  const auto sorted = sort_candidates(p, device, SpatialKey<Rule>{p.count, candidates});
  const int64_t all_nodes = p.batch * tree.level_starts[tree.levels];
  tree.positions = sorted.indices;
  tree.lengths = sorted.lengths;
  tree.slots = device.scratch<uint32_t>(p.batch * p.count);
  // A search reads a node's 32 children, to no effect if there are fewer.
  tree.subtrees = device.scratch<Subtree<typename Rule::T>>(all_nodes + kWarp);
  tree.marks = device.scratch<uint32_t>(all_nodes);
  for (int level = 0; level < tree.levels; ++level) {
    const int64_t nodes = p.batch * (tree.level_starts[level + 1] - tree.level_starts[level]);
    launch(device, summarize_level<Rule>, grid_size(ceil_div(nodes * kWarp, kSummarizeThreads)),
           kSummarizeThreads, p, tree, candidates, level);
  }
  return tree;
}

}  // namespace rcnn
