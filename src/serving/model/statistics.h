#pragma once

#include <prometheus/histogram.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/error.h"

namespace runnel::serving {

using Clock = std::chrono::steady_clock;

enum class Api : uint8_t { kPredict, kClassify, kRegress, kMultiInference, kInfer };
inline constexpr size_t kApis = 5;
enum class Entrance : uint8_t { kGrpc, kRest };
inline constexpr size_t kEntrances = 2;

// Buckets whose bounds grow by `factor`, as TensorFlow Serving's do.
inline prometheus::Histogram::BucketBoundaries ExponentialBuckets(double first, double factor, int count) {
  prometheus::Histogram::BucketBoundaries bounds{first};
  while (std::ssize(bounds) < count) bounds.push_back(bounds.back() * factor);
  return bounds;
}

// In microseconds.
struct Latencies : prometheus::Histogram {
  Latencies() : Histogram(ExponentialBuckets(10, 1.8, 33)) {}

  void Add(Clock::duration time) { Observe(std::chrono::duration<double, std::micro>(time).count()); }
};

// How many requests ended with each code.
struct AnswerCounts {
  void Add(Code code) { counts.at(static_cast<size_t>(code)).fetch_add(1, std::memory_order_relaxed); }

  std::array<std::atomic<int64_t>, static_cast<size_t>(Code::kUnauthenticated) + 1> counts{};
};

struct ModelStatistics {
  AnswerCounts answers;
  std::atomic<int64_t> loads{0};
  std::atomic<int64_t> failed_loads{0};
  prometheus::Histogram examples{ExponentialBuckets(1, 2, 15)};
  Latencies batch_waits;
};

struct VersionStatistics {
  Latencies& requests(Api api, Entrance entrance) {
    return by_entrance[static_cast<size_t>(entrance)][static_cast<size_t>(api)];
  }
  Latencies& runs(Api api) { return of_runs[static_cast<size_t>(api)]; }

  std::array<std::array<Latencies, kApis>, kEntrances> by_entrance;
  std::array<Latencies, kApis> of_runs;
  Clock::duration load_time{};
  Latencies warm_up;
};

}  // namespace runnel::serving
