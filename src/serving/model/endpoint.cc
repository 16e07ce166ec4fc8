#include "serving/model/endpoint.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"

namespace runnel::serving {
namespace {

// What a run costs whatever its inputs, in bytes of input.
constexpr size_t kFixedCostBytes = 1024;
constexpr float kCostDecay = 0.95F;
constexpr size_t kMostRecentShapes = 4;

}  // namespace

std::chrono::duration<float> Endpoint::ExpectTime(size_t input_bytes) const {
  const float rate = seconds_per_byte_.load(std::memory_order_relaxed);
  const bool is_known = batcher == nullptr && is_straight_.load(std::memory_order_relaxed) && rate > 0;
  return std::chrono::duration<float>(is_known ? rate * static_cast<float>(input_bytes + kFixedCostBytes)
                                               : INFINITY);
}

void Endpoint::NoteTime(size_t input_bytes, Clock::duration time) {
  const float latest =
      std::chrono::duration<float>(time).count() / static_cast<float>(input_bytes + kFixedCostBytes);
  seconds_per_byte_.store(std::max(latest, kCostDecay * seconds_per_byte_.load(std::memory_order_relaxed)),
                          std::memory_order_relaxed);
}

void Endpoint::NoteShapes(const std::vector<Tensor>& inputs) {
  uint64_t hash = 1;
  for (const Tensor& input : inputs) hash = WireHashCombine(hash, input.elements());
  if (last_shapes_.load(std::memory_order_relaxed) == hash) return;
  last_shapes_.store(hash, std::memory_order_relaxed);
  Shapes shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  const std::lock_guard lock(mutex_);
  std::erase(recent_shapes_, shapes);
  recent_shapes_.push_back(std::move(shapes));
  if (recent_shapes_.size() > kMostRecentShapes) recent_shapes_.pop_front();
}

std::vector<Endpoint::Shapes> Endpoint::RecentShapes() const {
  const std::lock_guard lock(mutex_);
  return {recent_shapes_.begin(), recent_shapes_.end()};
}

size_t Invocation::CountBytes() const {
  size_t bytes = 0;
  for (const Tensor& input : inputs) bytes += input.byte_size() + TextBytes(input);
  return bytes;
}

}  // namespace runnel::serving
