#pragma once

#include <optional>

#include "exec/executable.h"
#include "gpu/gpu_destination.h"
#include "support/graph_builder.h"

namespace runnel::test {

// Stands before the first GPU of the engine that RUNNEL_CUDA_LIBRARY names.
struct WatchedGpu : cuda::Gpu {
  std::unique_ptr<cuda::LoadedNet> Load(cuda::Net net) override;

  int loads = 0;
  int runs = 0;
  int uploads = 0;
  // The next load or run throws it.
  std::optional<cuda::Fault> fault;
};

// A copy of a graph, with what can move on a GPU. Nothing is known of the feeds' shapes.
class OnGpu {
 public:
  explicit OnGpu(const GraphBuilder& builder,
                 const std::shared_ptr<Device>& host = std::make_shared<Device>());

  std::vector<Tensor> Run(const std::vector<Tensor>& feeds, StepObserver* observer = nullptr) const;

  const std::shared_ptr<WatchedGpu> gpu = std::make_shared<WatchedGpu>();
  int parts = 0;
  // "Op: reason" for each node that does work on the host.
  std::string stayed;

 private:
  std::unique_ptr<Executable> executable_;
};

}  // namespace runnel::test
