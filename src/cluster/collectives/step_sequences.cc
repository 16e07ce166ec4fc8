#include "cluster/collectives/step_sequences.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace runnel {
namespace {

// Stock keeps the top bits for itself.
constexpr int64_t kIdMask = (int64_t{1} << 56) - 1;
constexpr size_t kMaxSequences = 1 << 20;

// Ids that are further apart belong to different starts of a leader.
bool AreNear(int64_t a, int64_t b) { return std::abs((a & kIdMask) - (b & kIdMask)) < int64_t{1} << 32; }

}  // namespace

StepSequences::Sequence& StepSequences::Find(int64_t key) {
  if (const auto found = sequences_.find(key); found != sequences_.end()) return found->second;
  if (sequences_.size() >= kMaxSequences)
    throw ResourceExhausted("there are ", kMaxSequences, " collective graph keys already; use each again");
  const auto start = static_cast<int64_t>(RandomId() >> 9);
  return sequences_[key] = {start, start};
}

int64_t StepSequences::Current(int64_t key) {
  const std::lock_guard lock(mutex_);
  return Find(key).current;
}

std::optional<int64_t> StepSequences::Issue(int64_t key, bool is_leader) {
  const std::lock_guard lock(mutex_);
  Sequence& sequence = Find(key);
  if (!is_leader && !sequence.is_in_step) return std::nullopt;
  return sequence.unissued++ & kIdMask;
}

int64_t StepSequences::IssueFrom(int64_t key, int64_t leaders_id) {
  const std::lock_guard lock(mutex_);
  Sequence& sequence = Find(key);
  leaders_id &= kIdMask;
  if (!AreNear(sequence.unissued, leaders_id) || sequence.unissued < leaders_id)
    sequence = {leaders_id, leaders_id};
  sequence.is_in_step = true;
  return sequence.unissued++ & kIdMask;
}

void StepSequences::Retire(int64_t key, int64_t step_id, bool has_failed) {
  const std::lock_guard lock(mutex_);
  const auto found = sequences_.find(key);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (has_failed) sequence.is_in_step = false;
  if (!AreNear(sequence.current, step_id)) return;
  sequence.current = std::max(sequence.current, (step_id & kIdMask) + 1);
  sequence.unissued = std::max(sequence.unissued, sequence.current);
}

}  // namespace runnel
