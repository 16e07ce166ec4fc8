#pragma once

#include <memory>
#include <mutex>

#include "backends/hexagon/destinations/emulator.h"
#include "backends/hexagon/image.h"
#include "runtime/offloaded_part.h"

namespace runnel {

// The executor as Hexagon code, in a process of its own. That starts with the first step, and again after it
// dies.
class HexagonPart : public OffloadedPart {
 public:
  // Throws FAILED_PRECONDITION, and says what to install, unless Hexagon code can run here.
  static void RequireTools();

  explicit HexagonPart(Image image) : image_(std::move(image)) {}

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) override;

 private:
  void ReceiveReply(Emulator& emulator, const Cancellation& cancellation) const;

  const Image image_;
  std::mutex mutex_;
  std::unique_ptr<Emulator> idle_;
};

}  // namespace runnel
