#pragma once

#include "ops/state/handles.h"
#include "ops/state/monitor.h"

namespace runnel {

// What the staging areas with and without keys share: their bounds, of which zero stands for none.
struct BoundedArea : Monitor {
  // Throws if they could never fit.
  bool HasRoomFor(int64_t more_bytes) const;
  bool HasRoomAfter(int64_t tuples) const { return capacity == 0 || tuples < capacity; }

  int64_t capacity = 0;
  int64_t memory_limit = 0;
  int64_t bytes = 0;
};

int64_t StagedBytes(const Tensor& value);
void SetStagedOutput(KernelContext& c, int index, const Tensor& value);
std::string StagingSignature(std::string_view head, std::string_view more_attrs = "");

// Each op names the area by its attributes, and the first to run makes it.
template <class Area, bool (*kAttempt)(KernelContext&, Area&)>
class StagingOp : public AsyncKernel {
 public:
  explicit StagingOp(const KernelSetup& setup)
      : handle_(SharedHandle(setup, Area::kTypeName)),
        capacity_(setup.attrs.Int("capacity")),
        memory_limit_(setup.attrs.Int("memory_limit")),
        width_(setup.attrs.TypeList("dtypes").size()) {
    Require(capacity_ >= 0 && memory_limit_ >= 0, "capacity and memory_limit must not be negative");
  }

  void Start(KernelContext& c, Done done) const override {
    const auto area = LookupOrCreate<Area>(c, handle_.scalar<ResourceHandle>(), [&] {
      auto fresh = std::make_shared<Area>();
      fresh->capacity = capacity_;
      fresh->memory_limit = memory_limit_;
      if constexpr (requires { fresh->width; }) fresh->width = width_;
      return fresh;
    });
    area->When(
        c.step().cancellation, [&c, area] { return kAttempt(c, *area); }, std::move(done));
  }

 private:
  Tensor handle_;
  int64_t capacity_;
  int64_t memory_limit_;
  size_t width_;
};

}  // namespace runnel
