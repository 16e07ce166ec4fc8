#include "runtime/step_recorder.h"

#include <algorithm>
#include <set>

namespace runnel {
namespace {

constexpr size_t kMostReportedTensors = 20;

}  // namespace

StepRecorder::StepRecorder(bool reports_memory)
    : reports_memory_(reports_memory),
      clock_offset_(std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch()) {}

void StepRecorder::OnKernel(const KernelCall& call) {
  const auto since_1970 = [&](Clock::time_point time) {
    return std::chrono::nanoseconds(time.time_since_epoch() + clock_offset_).count();
  };
  RecordedCall record{call.node, call.op, call.device, since_1970(call.start), since_1970(call.end)};
  for (const Tensor* value : call.outputs) {
    RecordedOutput& output = record.outputs.emplace_back();
    if (!value->has_value()) continue;
    output = {value->dtype(), value->shape(), static_cast<int64_t>(value->byte_size()),
              value->is_inline() ? nullptr : value->raw(), !value->is_inline() && value->IsExclusive()};
  }
  const std::lock_guard lock(mutex_);
  if (calls_.size() < kMaxCalls) calls_.push_back(std::move(record));
}

std::string StepRecorder::OnOutOfMemory(std::span<const Tensor> live) {
  if (!reports_memory_) return "";
  std::set<const void*> addresses;
  for (const Tensor& value : live) {
    if (value.has_value() && !value.is_inline()) addresses.insert(value.raw());
  }
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<int64_t, const RecordedCall*>> holders;
  int64_t total = 0;
  // Memory is recycled, so an address belongs to the last kernel that gave it out.
  for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) {
    for (const RecordedOutput& output : call->outputs) {
      if (addresses.erase(output.address) == 0) continue;
      holders.emplace_back(output.bytes, &*call);
      total += output.bytes;
    }
  }
  std::sort(holders.begin(), holders.end(), std::greater());
  std::string report = Cat("\nCurrent usage by this step: ", total, " bytes in ", holders.size(), " tensors");
  holders.resize(std::min(holders.size(), kMostReportedTensors));
  for (const auto& [bytes, call] : holders)
    report += Cat("\n  ", bytes, " bytes from ", call->node, " on ", call->device);
  return report + "\n";
}

}  // namespace runnel
