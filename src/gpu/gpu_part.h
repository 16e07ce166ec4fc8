#pragma once

#include <list>
#include <mutex>
#include <set>

#include "exec/executable.h"
#include "gpu/gpu_destination.h"
#include "transfer/piece.h"

namespace runnel {

// A piece of a graph on a GPU. It is lowered and loaded for the shapes that steps bring. The host's kernels
// run it for shapes that are not worth loading, or cannot be, and they word the error for a bad input.
class GpuPart : public OffloadedPart {
 public:
  // By input.
  struct InputRoles {
    // Its value decides shapes, so each value needs a net of its own.
    std::vector<bool> is_baked;
    // It is sent only when its version changes.
    std::vector<bool> may_stay;
  };

  // `lane` names the GPU's events in a timeline.
  GpuPart(Piece piece, InputRoles roles, std::shared_ptr<const GpuDestination> destination, std::string lane);

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) override;
  std::vector<Tensor> RunObserved(std::span<const Tensor> inputs, Cancellation& cancellation,
                                  StepObserver& observer) override;

 private:
  struct Loaded;
  // One set of shapes and baked values.
  struct Variant {
    std::string key;
    int64_t steps = 0;
    bool is_refused = false;
    std::shared_ptr<Loaded> loaded;
  };

  std::vector<Tensor> RunAnywhere(std::span<const Tensor> inputs, Cancellation& cancellation,
                                  StepObserver* observer);
  std::string KeyOf(std::span<const Tensor> inputs) const;
  // Null if the host is to run this step.
  std::shared_ptr<Loaded> Find(std::span<const Tensor> inputs);
  std::shared_ptr<Loaded> Load(std::span<const Tensor> inputs);
  std::vector<Tensor> RunOnGpu(Loaded& loaded, std::span<const Tensor> inputs, StepObserver* observer);
  std::vector<Tensor> RunOnHost(std::span<const Tensor> inputs);
  void Report(const std::vector<cuda::Event>& events, StepObserver& observer);

  const Piece piece_;
  const InputRoles roles_;
  const std::shared_ptr<const GpuDestination> destination_;
  const std::string lane_;

  std::mutex mutex_;
  // The most recent first.
  std::list<Variant> variants_;
  std::unique_ptr<Executable> on_host_;
  // An observer keeps names for as long as the plan lives.
  std::set<std::string> names_;
};

}  // namespace runnel
