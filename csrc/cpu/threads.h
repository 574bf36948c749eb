// Work sharing on torch's thread pool.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "geometry/scalar.h"

namespace rcnn {

// Both are defined in backends/cpu.cpp. Where regions nest, `work` runs for thread 0 alone, so
// every call of it must be able to do the whole job.
int thread_count();
void run_on_threads(int threads, void (*work)(void* context, int thread), void* context);

// A run of consecutive tasks. Each goes to exactly one caller.
struct alignas(64) Stretch {
  std::atomic<int64_t> next;
  int64_t end;
};

// One thread's view of the tasks. It works through a stretch of its own, then helps with the rest.
// So threads seldom reach a fresh huge page together, which makes each of them clear one.
class TaskQueue {
 public:
  TaskQueue(std::span<Stretch> stretches, int own) : stretches_(stretches), own_(own) {}

  bool take(int64_t& task) {
    for (; finished_ < stretches_.size(); ++finished_) {
      Stretch& stretch = stretches_[(own_ + finished_) % stretches_.size()];
      if (stretch.next.load(std::memory_order_relaxed) >= stretch.end) continue;
      task = stretch.next.fetch_add(1, std::memory_order_relaxed);
      if (task < stretch.end) return true;
    }
    return false;
  }

 private:
  const std::span<Stretch> stretches_;
  const uint32_t own_;
  uint32_t finished_ = 0;
};

// Runs `worker(queue)` on as many threads as the job is worth. `cost` is a rough count of vector
// instructions for all tasks. No result may depend on which thread takes which task.
template <class Worker>
void share_tasks(int64_t tasks, double cost, Worker worker) {
  constexpr double kCostOfWakingAThread = 30000;
  const double useful = smaller(double(tasks), cost / kCostOfWakingAThread);
  const int threads = useful < 2 ? 1 : int(smaller(useful, double(thread_count())));
  Stretch all = {0, tasks};
  std::vector<Stretch> shares(threads > 1 ? threads : 0);
  for (size_t i = 0; i < shares.size(); ++i) {
    shares[i].next = tasks * i / threads;
    shares[i].end = tasks * (i + 1) / threads;
  }
  auto work = [&](int thread) {
    TaskQueue queue(threads > 1 ? std::span(shares) : std::span(&all, 1), thread);
    worker(queue);
  };
  if (threads == 1) return work(0);
  run_on_threads(
      threads, [](void* context, int thread) { (*static_cast<decltype(work)*>(context))(thread); },
      &work);
}

template <class Body>
void parallel_tasks(int64_t tasks, double cost, Body body) {
  share_tasks(tasks, cost, [&](TaskQueue& queue) {
    for (int64_t task; queue.take(task);) body(task);
  });
}

// Calls `body(begin, end)` on pieces of [0, count) that start at multiples of `piece`.
template <class Body>
void parallel_pieces(int64_t count, int64_t piece, double cost, Body body) {
  parallel_tasks(ceil_div(count, piece), cost,
                 [&](int64_t task) { body(task * piece, smaller(count, (task + 1) * piece)); });
}

}  // namespace rcnn
