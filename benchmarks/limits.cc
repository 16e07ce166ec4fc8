// Prints what all the cores together can do, as JSON: multiply-adds of floats and bytes read, in each
// nanosecond.

#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t kLanes = 16;
#elif defined(__AVX2__)
constexpr size_t kLanes = 8;
#else
constexpr size_t kLanes = 4;
#endif
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
// Enough independent sums to hide the latency of each.
constexpr size_t kSums = 12;

// Its numbers keep changing, since a processor runs faster on zeros. Returns the multiply-adds.
double Stream(const std::vector<Floats>& values, size_t passes, volatile float& sink) {
  std::array<Floats, kSums> sums{};
  for (size_t pass = 0; pass < passes; ++pass) {
    for (size_t at = 0; at + kSums <= values.size(); at += kSums) {
#pragma GCC unroll 12
      for (size_t sum = 0; sum < kSums; ++sum) sums[sum] += values[at + sum] * values[at];
    }
  }
  for (const Floats& sum : sums) sink = sum[0];
  return static_cast<double>(passes * (values.size() - values.size() % kSums) * kLanes);
}

// The best of a few rounds, in each of which every core goes through `bytes` of its own.
double Rate(int cores, size_t bytes) {
  std::vector<Floats> pattern(bytes / sizeof(Floats));
  uint32_t state = 1;
  for (Floats& values : pattern) {
    for (size_t lane = 0; lane < kLanes; ++lane)
      values[lane] = static_cast<float>(state *= 747796405U) * 0x1p-31F - 1;
  }
  const std::vector<std::vector<Floats>> arrays(cores, pattern);
  double best = 0;
  for (int round = 0; round < 5; ++round) {
    std::vector<double> done(cores);
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> threads;
      threads.reserve(cores);
      for (int core = 0; core < cores; ++core) {
        threads.emplace_back([&, core] {
          volatile float sink = 0;
          done[core] = Stream(arrays[core], (size_t{4} << 30) / bytes, sink);
        });
      }
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, done[0] * cores / time.count());
  }
  return best;
}

}  // namespace

int main() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  const int cores = CPU_COUNT(&allowed);
  std::printf("{\"multiply_adds\": %.1f, \"cache_bytes\": %.1f, \"memory_bytes\": %.1f}\n",
              Rate(cores, 12 << 10), Rate(cores, 4 << 20) * sizeof(float),
              Rate(cores, (size_t{1} << 30) / cores) * sizeof(float));
}
