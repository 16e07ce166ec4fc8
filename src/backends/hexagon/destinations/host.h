#pragma once

#include <functional>
#include <mutex>

#include "backends/hexagon/image.h"
#include "runtime/offloaded_part.h"

namespace runnel {

// The device's executor, in this process.
class HostPart : public OffloadedPart {
 public:
  explicit HostPart(Image image);

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) override;

  // The same, but calls `look` before each instruction and after the last, with the number that have run.
  using Look = std::function<void(const device::Executor& executor, uint32_t instructions)>;
  std::vector<Tensor> RunAndLook(std::span<const Tensor> inputs, const Look& look);

  const Image& image() const { return image_; }

 private:
  const Image image_;
  std::mutex mutex_;
  DeviceMemory arena_;
  device::Executor executor_;
};

}  // namespace runnel
