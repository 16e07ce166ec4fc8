#pragma once

#include "cuda/runtime/context.h"

namespace runnel::cuda {

// It takes nothing of the card until it loads a net, unless it is to reserve memory.
class CudaGpu : public Gpu {
 public:
  explicit CudaGpu(GpuOptions options);

  std::unique_ptr<LoadedNet> Load(Net net) override;
  std::shared_ptr<Context> context();

 private:
  const GpuOptions options_;
  std::mutex mutex_;
  std::shared_ptr<Context> context_;
};

}  // namespace runnel::cuda
