// NMS on any number of candidates. Each pass decides the next chunk of every list, which bounds
// memory and lets the work stop at `max_output`. One launch compares the chunk with the winners so
// far and with itself, and a second resolves it.
#pragma once

#include "cuda/nms_tree.cuh"

namespace rcnn::chunks {

// A pass costs two launches, and a test and a bit for each pair within its chunk.
constexpr int kLongestChunk = kWarp * kQuadBits, kShortestChunk = 256;
constexpr int64_t kMostRivalBytes = 64 << 20;
// With fewer winners, to test them all should be quicker than to build a tree. An estimate.
constexpr int64_t kMostWinnersToScan = 1 << 15;
constexpr int kFindThreads = 128;
constexpr int64_t kMostWarps = 8192;  // as many as a large GPU runs at once

// What the first launch learns about a candidate.
struct alignas(8) Finding {
  uint32_t alive;        // no earlier winner suppresses it
  uint32_t rival_quads;  // a bit for each of its quads that is written; the others are empty
};

// A pass's candidates are numbered through an image's lists, as its rows.
template <class Rule>
struct Pass {
  Lists lists;
  Entries<Rule> candidates, winners;
  Tree<Rule> tree;
  int64_t first;  // of each list
  int chunk;
  bool is_last;
  int64_t rows;                        // the most in an image
  Finding* findings;                   // [batch, rows]
  BitQuad* rivals;                     // [batch, chunk / 128, rows]
  uint32_t *kept_before, *kept_after;  // [batch, lists]

  __device__ BitQuad& quad(int64_t image, int number, int64_t row) const {
    return rivals[(image * (chunk / kQuadBits) + number) * rows + row];
  }
};

// The list that a lane stands for, as the pass finds it.
struct LaneList {
  uint32_t start = 0, kept = 0, rows = 0;

  template <class Rule>
  __device__ __forceinline__ LaneList(const NmsParams& p, const Pass<Rule>& pass, int64_t image) {
    const int list = own_lane();
    if (list >= pass.lists.count) return;
    start = pass.lists.start(image, list);
    if (pass.first) kept = pass.kept_before[image * pass.lists.count + list];
    const int64_t left = pass.lists.start(image, list + 1) - start - pass.first;
    if (kept < p.max_output) rows = uint32_t(clamp_index<int64_t>(left, 0, pass.chunk));
  }
};

// A warp takes one candidate at a time.
template <class Rule, bool HasTree>
RCNN_KERNEL(kFindThreads, sizeof(typename Rule::Shape) <= 16 ? 8 : 4) find_rivals(const NmsParams p, const Rule rule, const __grid_constant__ Pass<Rule> pass,
                 unsigned blocks) {
  constexpr unsigned kWarps = kFindThreads / kWarp;
  const int64_t image = blockIdx.x / blocks, base = image * p.count;
  const int lane = own_lane();
  const LaneList lane_list(p, pass, image);
  const ItemNumbers numbers(lane_list.rows);
  const uint32_t rows = numbers.total();
  for (uint32_t row = blockIdx.x % blocks * kWarps + threadIdx.x / kWarp; row < rows;
       row += blocks * kWarps) {
    const int list = numbers.list_of(row), better = row - numbers.first_of(list);
    const int64_t list_start = base + of_lane(lane_list.start, list);
    const int64_t chunk_start = list_start + pass.first, at = chunk_start + better;
    const auto shape = pass.candidates.shapes[at];
    const int64_t group = group_of(pass.candidates.groups, at);
    bool alive = pass.candidates.indices[at] != kNoCandidate;
    if constexpr (HasTree) {
      alive = alive && !pass.tree.has_rival(rule, pass.candidates, image, base, shape, group);
    } else {
      const int kept = of_lane(lane_list.kept, list);
      for (int done = 0; alive && done < kept; done += kStretch) {
        alive = !__any_sync(
            kAllLanes, pass.winners.rivals(rule, list_start + done, kept - done, shape, group));
      }
    }

    uint32_t quads = 0;
    for (int done = 0; alive && done < better; done += kStretch) {
      const uint32_t word = transpose_bits(
          pass.candidates.rivals(rule, chunk_start + done, better - done, shape, group));
      const uint32_t words = __ballot_sync(kAllLanes, word);
      if (!words) continue;
      const auto is_written = [&](int quad) { return words >> 4 * quad & 0xf; };
      if (is_written(lane / 4)) {
        pass.quad(image, done / kQuadBits + lane / 4, row).words[lane % 4] = word;
      }
      quads |= __ballot_sync(kAllLanes, lane < kStretchQuads && is_written(lane))
               << done / kQuadBits;
    }
    if (lane == 0) pass.findings[image * pass.rows + row] = {alive, quads};
  }
}

// Notes that the candidate `at` is the winner `place` of the list that starts at `list_start`.
template <class Rule>
__device__ __forceinline__ void record_winner(const NmsParams& p, const Pass<Rule>& pass,
                                              int64_t image, int64_t at, int64_t list_start,
                                              uint32_t place) {
  const Entries<Rule>&from = pass.candidates, &to = pass.winners;
  if (pass.lists.count == 1) {
    p.kept[image * p.max_output + place] = from.indices[at];
  } else {
    to.indices[list_start + place] = from.indices[at];
    to.keys[list_start + place] = from.keys[at];
  }
  if (pass.is_last) return;
  if (pass.tree.levels) return pass.tree.mark(image, at);
  to.shapes[list_start + place] = from.shapes[at];
  if (from.groups) to.groups[list_start + place] = from.groups[at];
}

// A block takes a list's chunk, a stretch at a time.
template <class Rule>
RCNN_KERNEL(kStretch) resolve(const NmsParams p, const __grid_constant__ Pass<Rule> pass) {
  RCNN_SHARED(kept_bits, BitQuad[kLongestChunk / kQuadBits]);
  const int64_t image = blockIdx.x;
  const int list = blockIdx.y;
  const LaneList lane_list(p, pass, image);
  const uint32_t first_row = ItemNumbers(lane_list.rows).first_of(list);
  const uint32_t start = of_lane(lane_list.start, list), rows = of_lane(lane_list.rows, list);
  uint32_t kept = of_lane(lane_list.kept, list);

  for (uint32_t done = 0; done < rows && kept < p.max_output; done += kStretch) {
    const uint32_t own = done + threadIdx.x, row = first_row + own, earlier = done / kQuadBits;
    const Finding finding = own < rows ? pass.findings[image * pass.rows + row] : Finding{};
    const auto rivals_in = [&](int quad) {
      return finding.rival_quads >> quad & 1 ? pass.quad(image, quad, row) : BitQuad{};
    };
    uint32_t hits = !finding.alive;
    for (uint32_t first = 0; first < earlier && !hits; first += kStretchQuads) {
#pragma unroll
      for (int q = 0; q < kStretchQuads; ++q)
        hits |= kept_bits[first + q].meets(rivals_in(first + q));
    }
    BitQuad near[kStretchQuads];
#pragma unroll
    for (int q = 0; q < kStretchQuads; ++q) near[q] = hits ? BitQuad{} : rivals_in(earlier + q);
    const Verdict verdict = settle(!hits, near, kept_bits + earlier);
    const uint32_t place = kept + verdict.kept_before;
    if (verdict.keep && place < p.max_output) {
      const int64_t list_start = image * p.count + start;
      record_winner(p, pass, image, list_start + pass.first + own, list_start, place);
    }
    kept = uint32_t(smaller<int64_t>(p.max_output, kept + verdict.kept_in_all));
  }

  if (threadIdx.x == 0) pass.kept_after[image * pass.lists.count + list] = kept;
  if (pass.is_last && pass.lists.count == 1) finish_output(p, image, kept);
}

// Blocks for each image, of warps that share out its `items`.
inline unsigned blocks_of_warps(const NmsParams& p, int64_t items, int threads) {
  return unsigned(ceil_div(smaller(items, ceil_div(kMostWarps, p.batch)) * kWarp, threads));
}

// No list is longer than `longest`.
template <class Rule>
void decide_lists(const NmsParams& p, const Rule& rule, const Lists& lists,
                  const Entries<Rule>& candidates, int64_t longest, Device& device) {
  const auto rows_for = [&](int64_t chunk) { return smaller(p.count, lists.count * chunk); };
  int64_t chunk = kLongestChunk;
  while (chunk > kShortestChunk &&
         p.batch * rows_for(chunk) * smaller(chunk, longest) / 8 > kMostRivalBytes)
    chunk /= 2;
  chunk = ceil_div(longest, ceil_div(longest, chunk) * kQuadBits) * kQuadBits;  // of even lengths
  const int64_t rows = rows_for(chunk);
  const bool has_tree = smaller(longest, p.max_output) > kMostWinnersToScan;
  Pass<Rule> pass = {lists,
                     candidates,
                     Entries<Rule>(p, lists.count, device),
                     has_tree ? build_tree(p, candidates, device) : Tree<Rule>{},
                     0,
                     int(chunk),
                     false,
                     rows,
                     device.scratch<Finding>(p.batch * rows),
                     device.scratch<BitQuad>(p.batch * rows * (chunk / kQuadBits)),
                     device.scratch<uint32_t>(p.batch * lists.count),
                     device.scratch<uint32_t>(p.batch * lists.count)};
  const unsigned blocks = blocks_of_warps(p, rows, kFindThreads);
  for (; !pass.is_last; pass.first += chunk, std::swap(pass.kept_before, pass.kept_after)) {
    pass.is_last = pass.first + chunk >= longest;
    launch(device, has_tree ? find_rivals<Rule, true> : find_rivals<Rule, false>,
           grid_size(p.batch * blocks), kFindThreads, p, rule, pass, blocks);
    launch(device, resolve<Rule>, dim3(grid_size(p.batch), lists.count), kStretch, p, pass);
  }
  if (lists.count == 1) return;
  const unsigned mergers = blocks_of_warps(p, p.count, kMergeListsThreads);
  launch(device, merge_lists, grid_size(p.batch * mergers), kMergeListsThreads, p, lists,
         Standings(pass.winners), pass.kept_before, mergers * (kMergeListsThreads / kWarp));
}

template <class Score, class Rule>
void run(const NmsParams& p, const Rule& rule, Device& device) {
  const auto run_from = [&](auto source, int list_count, int64_t longest) {
    const Arrange<Rule, Score, decltype(source)> arrange = {
        {p},
        source,
        {list_count, device.scratch<uint32_t>(p.batch * (list_count + 1))},
        {p, list_count, device}};
    for_each_item(device, p.batch * arrange.items_of_an_image(), arrange);
    decide_lists(p, rule, arrange.lists, arrange.entries, longest, device);
  };

  if (const RankedGroups& given = p.ranked_groups; given.count) {
    int64_t longest = 0;
    for (int i = 0; i < given.count; ++i) {
      longest = larger(longest, given.starts[i + 1] - given.starts[i]);
    }
    if constexpr (std::is_same_v<Rule, UprightRule<Score>>) {
      return run_from(ListsAsGiven{}, given.count, longest);
    }
  }
  // A float64 score leaves its key no room for a list. One list can stop sooner at `max_output`.
  if constexpr (std::is_same_v<Score, float>) {
    if (p.groups && p.count > 2 * kStretch && 4 * p.max_output >= p.count && p.batch < kMostLists) {
      const auto sorted = sort_candidates(p, device, ListsByHash::KeyOf{{p}});
      return run_from(ListsByHash{{sorted.indices, sorted.lengths}, sorted.keys}, kMostLists,
                      p.count);
    }
  }
  const auto sorted = sort_candidates(p, device, ScoreKey<Score>{p});
  run_from(OneList{sorted.indices, sorted.lengths}, 1, p.count);
}

}  // namespace rcnn::chunks
