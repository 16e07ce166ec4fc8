#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/error.h"
#include "cuda/engine.h"
#include "transfer/destination.h"

namespace runnel {

// One GPU device: a card, or a share of one.
class GpuDestination : public Destination, public std::enable_shared_from_this<GpuDestination> {
 public:
  GpuDestination(std::shared_ptr<cuda::Gpu> gpu, cuda::Card share)
      : gpu_(std::move(gpu)), share_(std::move(share)) {}

  std::string_view device_type() const override { return "GPU"; }
  void CheckNode(Node& node, const OffloadSurvey& survey) const override;
  std::shared_ptr<OffloadedPart> Take(Piece piece, std::string_view device) const override;

  cuda::Gpu& gpu() const { return *gpu_; }
  // The card's name, and the memory that this device may use.
  const cuda::Card& share() const { return share_; }

  // A kernel that faults makes CUDA refuse the process from then on.
  mutable std::atomic<bool> is_lost = false;

 private:
  const std::shared_ptr<cuda::Gpu> gpu_;
  const cuda::Card share_;
};

// With its remedy.
Error ErrorFor(const cuda::Fault& fault);

}  // namespace runnel
