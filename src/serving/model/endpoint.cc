#include "serving/model/endpoint.h"

#include <algorithm>

#include "base/hash.h"

namespace runnel::serving {
namespace {

constexpr float kBriefRunNs = 200'000;
// What a run costs whatever its inputs, in bytes of input.
constexpr size_t kFixedCostBytes = 1024;
constexpr float kCostDecay = 0.9F;
constexpr size_t kMostRecentShapes = 4;

}  // namespace

bool Endpoint::IsBrief(size_t input_bytes) const {
  const float ns =
      ns_per_byte_.load(std::memory_order_relaxed) * static_cast<float>(input_bytes + kFixedCostBytes);
  return batcher == nullptr && is_straight_.load(std::memory_order_relaxed) && ns > 0 && ns < kBriefRunNs;
}

void Endpoint::NoteTime(size_t input_bytes, Clock::duration time) {
  const float latest = std::chrono::duration<float, std::nano>(time).count() /
                       static_cast<float>(input_bytes + kFixedCostBytes);
  ns_per_byte_.store(std::max(latest, kCostDecay * ns_per_byte_.load(std::memory_order_relaxed)),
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
