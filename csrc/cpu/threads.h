// Work sharing on torch's thread pool.
#pragma once

#include <atomic>
#include <cstdint>

#include "geometry/scalar.h"

namespace rcnn {

// Both are defined in backends/cpu.cpp.
int thread_count();
void run_on_threads(int threads, void (*work)(void*), void* context);

// Hands each of its tasks to exactly one caller.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t tasks) : tasks_(tasks) {}

  bool take(int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < tasks_;
  }

 private:
  const int64_t tasks_;
  std::atomic<int64_t> next_{0};
};

// Runs `worker(queue)` on as many threads as the job is worth. `cost` is a rough count of vector
// instructions for all tasks. No result may depend on which thread takes which task.
template <class Worker>
void share_tasks(int64_t tasks, double cost, Worker worker) {
  constexpr double kCostOfWakingAThread = 30000;
  TaskQueue queue(tasks);
  const double useful = smaller(double(tasks), cost / kCostOfWakingAThread);
  if (useful < 2) return worker(queue);
  auto work = [&] { worker(queue); };
  run_on_threads(
      int(smaller(useful, double(thread_count()))),
      [](void* context) { (*static_cast<decltype(work)*>(context))(); }, &work);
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
