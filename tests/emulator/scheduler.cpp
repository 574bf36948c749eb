#include "scheduler.h"

#include <dlfcn.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace emulator {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

namespace context = boost::context;

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kMostSharedBytes = 48 << 10, kStackBytes = 128 << 10;

enum class State { kRunnable, kAtBarrier, kAtCollective, kDone };

struct Thread {
  context::fiber fiber, scheduler;
  State state;
  int line;
  uint64_t value;
};

struct Shared {
  const void* site;
  std::unique_ptr<void, void (*)(void*)> memory;
};

// Fibers outlive a launch, because starting one costs far more than running most kernels on it.
// They are never destroyed: that would unwind their stacks, which confuses AddressSanitizer.
Thread* threads = new Thread[kMostThreads];
const std::function<void()>* current_kernel;
std::vector<Shared> shared;
size_t shared_bytes;
uint64_t exchanged[kMostThreads];
int true_predicates;
std::string first_fault;
std::minstd_rand generator(1);

void wait_in(State state, int line, uint64_t value) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  self.line = line;
  self.value = value;
  self.scheduler = std::move(self.scheduler).resume();
}

void resume(int index) {
  Thread& thread = threads[index];
  if (!thread.fiber) {
    thread.fiber =
        context::fiber(std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                       [&thread](context::fiber&& scheduler) -> context::fiber {
                         thread.scheduler = std::move(scheduler);
                         for (;;) {
                           (*current_kernel)();
                           wait_in(State::kDone, 0, 0);
                         }
                       });
  }
  threadIdx = dim3(index, 0, 0);
  thread.fiber = std::move(thread.fiber).resume();
}

[[noreturn]] void abandon_block(const std::string& problem) {
  for (unsigned i = 0; i < blockDim.x; ++i) {
    if (threads[i].state != State::kDone) new (threads + i) Thread;  // stuck inside the kernel
  }
  throw std::runtime_error("emulated CUDA: " + problem);
}

bool wait_together(const Thread* group, int count) {
  return std::all_of(group, group + count, [&](const Thread& thread) {
    return thread.state == group->state && thread.line == group->line;
  });
}

// Runs a warp until it is done or at a block barrier.
void run_warp(int first) {
  const int lanes = std::min<int>(kWarp, blockDim.x - first);
  Thread* warp = threads + first;
  for (;;) {
    // An odd step from a random start visits every lane once.
    const unsigned bits = generator(), step = bits >> 8 | 1;
    for (unsigned turn = 0; turn < kWarp; ++turn) {
      const int lane = (bits + turn * step) % kWarp;
      if (lane < lanes) resume(first + lane);
      if (!first_fault.empty()) abandon_block(first_fault);
    }
    const auto at_collective = [](const Thread& t) { return t.state == State::kAtCollective; };
    const Thread* waiting = std::find_if(warp, warp + lanes, at_collective);
    if (waiting == warp + lanes) return;
    if (lanes < kWarp || !wait_together(warp, lanes)) {
      abandon_block("only part of a warp reached the collective on line " +
                    std::to_string(waiting->line));
    }
    for (int lane = 0; lane < kWarp; ++lane) exchanged[first + lane] = warp[lane].value;
  }
}

void run_block(std::vector<int>& warps) {
  shared.clear();
  shared_bytes = 0;
  for (;;) {
    std::shuffle(warps.begin(), warps.end(), generator);
    for (const int warp : warps) run_warp(warp * kWarp);
    if (!wait_together(threads, blockDim.x))
      abandon_block("only part of a block reached a barrier");
    if (threads->state == State::kDone) return;
    true_predicates = std::count_if(threads, threads + blockDim.x, [](auto& t) { return t.value; });
  }
}

}  // namespace

void run_grid(dim3 grid, int thread_count, const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard lock(one_grid_at_a_time);
  if (thread_count < 1 || thread_count > kMostThreads || !grid.x || grid.x > INT32_MAX || !grid.y ||
      grid.y > 65535 || grid.z != 1) {
    throw std::runtime_error("emulated CUDA: invalid launch configuration");
  }
  gridDim = grid;
  blockDim = thread_count;
  current_kernel = &kernel;
  first_fault.clear();
  std::vector<int> warps((thread_count + kWarp - 1) / kWarp);
  std::vector<uint64_t> blocks(uint64_t{grid.x} * grid.y);
  std::iota(warps.begin(), warps.end(), 0);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), generator);
  for (const uint64_t block : blocks) {
    blockIdx = dim3(block % grid.x, block / grid.x, 0);
    run_block(warps);
  }
}

void log_launch(const void* kernel) {
  static std::mutex one_at_a_time;
  static std::set<const void*> logged;
  const char* path = std::getenv("RCNN_OPS_TEST_LAUNCHES");
  const std::lock_guard lock(one_at_a_time);
  Dl_info library;
  if (!path || !logged.insert(kernel).second || !dladdr(kernel, &library)) return;
  std::ofstream(path, std::ios::app)
      << static_cast<const char*>(kernel) - static_cast<const char*>(library.dli_fbase) << '\n';
}

int block_barrier(bool predicate, int line) {
  wait_in(State::kAtBarrier, line, predicate);
  return true_predicates;
}

const uint64_t* warp_exchange(unsigned mask, uint64_t value, int line) {
  if (mask != 0xffffffffu) fault("collectives of part of a warp are not emulated");
  wait_in(State::kAtCollective, line, value);
  return exchanged + threadIdx.x / kWarp * kWarp;
}

void* shared_memory(const void* site, size_t bytes, size_t alignment) {
  for (const Shared& one : shared) {
    if (one.site == site) return one.memory.get();
  }
  shared_bytes += bytes;
  if (shared_bytes > kMostSharedBytes) fault("over 48 KB of static shared memory");
  // Its own heap block, so that AddressSanitizer sees an overrun.
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), bytes)) fault("out of memory");
  shared.push_back({site, {std::memset(memory, 0xff, bytes), std::free}});
  return memory;
}

void fault(const char* message) {
  first_fault = message;
  wait_in(State::kRunnable, 0, 0);  // never resumed
}

}  // namespace emulator
