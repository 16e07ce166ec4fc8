#pragma once

#include <mutex>
#include <vector>

#include "runtime/step.h"

namespace runnel {

struct RecordedOutput {
  DType dtype = DType::kInvalid;  // Invalid for a dead tensor.
  Shape shape;
  int64_t bytes = 0;
  // Null for a tensor so small that it has no memory of its own.
  const void* address = nullptr;
  // The kernel allocated it, and did not just pass it on.
  bool is_new = false;
};

// The names live as long as the program that ran. Times are since 1970.
struct RecordedCall {
  std::string_view node;
  std::string_view op;
  std::string_view device;
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::vector<RecordedOutput> outputs;
};

// Keeps a step's first kMaxCalls kernel calls, so that a long loop cannot fill memory.
class StepRecorder : public StepObserver {
 public:
  static constexpr size_t kMaxCalls = 1 << 20;

  explicit StepRecorder(bool reports_memory = false);

  void OnKernel(const KernelCall& call) override;
  std::string OnOutOfMemory(std::span<const Tensor> live) override;

  // Only once the step has ended.
  const std::vector<RecordedCall>& calls() const { return calls_; }

 private:
  const bool reports_memory_;
  // Added to a time on the steady clock, gives the time since 1970.
  const std::chrono::nanoseconds clock_offset_;
  std::mutex mutex_;
  std::vector<RecordedCall> calls_;
};

}  // namespace runnel
