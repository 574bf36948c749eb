// NMS on at most 1,024 candidates, with no sort. Comparing every pair gives each candidate's rank
// along with its rivals, and settling works in any order.
#pragma once

#include "cuda/nms_order.cuh"
#include "cuda/nms_rivals.cuh"

namespace rcnn::unsorted {

constexpr int kCompareThreads = 128;
constexpr int kNoRank = -1;

struct Comparisons {
  BitQuad* rivals;  // [batch, 8, count]
  int* ranks;       // [batch, count]
};

// A warp takes a candidate. blockIdx.y is the image.
template <class Rule, class Score>
RCNN_KERNEL(kCompareThreads) compare_all(const ScoreKey<Score> key_of, const Rule rule, const Comparisons out) {
  const NmsParams& p = key_of.p;
  const int count = int(p.count), own = int(global_thread() / kWarp), lane = own_lane();
  if (own >= count) return;
  const int64_t image = blockIdx.y, base = image * count;
  const auto item = key_of(image, 0, own);
  const auto shape = Rule::load(p, base + own);
  int better = 0;
  const uint32_t rivals = sift<kTestsAtOnce<Rule>>(
      item.present ? lane_share(count) : 0,
      [&](int i) {
        const int wanted = i * kWarp + lane, other = smaller(wanted, count - 1);
        const bool goes_first = (wanted < count) & sorting::goes_first(key_of(image, 0, other).key,
                                                                       other < own, item.key);
        better += goes_first;
        return goes_first & rule.may_suppress(Rule::load(p, base + other), shape);
      },
      [&](int i) {
        const int64_t other = base + i * kWarp + lane;
        return group_of(p.groups, other) == group_of(p.groups, base + own) &&
               rule.suppresses(Rule::load(p, other), shape);
      });
  out.rivals[(image * kStretchQuads + lane / 4) * count + own].words[lane % 4] =
      transpose_bits(rivals);
  const int rank = sum_warp(better);
  if (lane == 0) out.ranks[base + own] = item.present ? rank : kNoRank;
}

// A block takes an image.
RCNN_KERNEL(kStretch) settle_all(const NmsParams p, const Comparisons in) {
  RCNN_SHARED(kept_bits, BitQuad[kStretchQuads]);
  RCNN_SHARED(winner_by_rank, int[kStretch]);
  const int count = int(p.count), thread = threadIdx.x, own = smaller(thread, count - 1);
  const int64_t image = blockIdx.x;
  const int rank = thread < count ? in.ranks[image * count + own] : kNoRank;
  BitQuad rivals[kStretchQuads] = {};
#pragma unroll
  for (int q = 0; q < kStretchQuads; ++q) {
    if (q * kQuadBits < count) rivals[q] = in.rivals[(image * kStretchQuads + q) * count + own];
  }
  winner_by_rank[thread] = -1;
  const Verdict verdict = settle(rank != kNoRank, rivals, kept_bits);
  finish_output(p, image, smaller<int64_t>(p.max_output, verdict.kept_in_all));
  if (verdict.keep) winner_by_rank[rank] = thread;
  __syncthreads();
  const int winner = winner_by_rank[thread], place = prefix_sum_block(int(winner >= 0)).before;
  if (winner >= 0 && place < p.max_output) p.kept[image * p.max_output + place] = winner;
}

// `count` is at most `kStretch`, and the batch is small.
template <class Score, class Rule>
void run(const NmsParams& p, const Rule& rule, Device& device) {
  const Comparisons comparisons = {device.scratch<BitQuad>(p.batch * kStretchQuads * p.count),
                                   device.scratch<int>(p.batch * p.count)};
  const dim3 grid(unsigned(ceil_div(p.count * kWarp, kCompareThreads)), unsigned(p.batch));
  launch(device, compare_all<Rule, Score>, grid, kCompareThreads, ScoreKey<Score>{p}, rule,
         comparisons);
  launch(device, settle_all, unsigned(p.batch), kStretch, p, comparisons);
}

}  // namespace rcnn::unsorted
