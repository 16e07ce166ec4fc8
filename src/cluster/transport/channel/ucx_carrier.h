#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "cluster/transport/channel/carrier.h"

namespace runnel {

// Making and connecting one throw UNAVAILABLE. It cannot tell that its peer has died.
class UcxCarrier : public Carrier {
 public:
  enum class Reach : uint8_t { kSharedMemory, kLoopback, kFabric };

  static std::shared_ptr<UcxCarrier> Make(Reach reach);

  virtual std::string Address() const = 0;
  // Before Start. UCX does not check an address, so it must come from a peer that is trusted.
  virtual void Connect(const std::string& address) = 0;
};

}  // namespace runnel
