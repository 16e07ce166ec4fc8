#pragma once

#include <memory>
#include <string>

#include "transport/channel/carrier.h"

namespace runnel {

// Puts Runnel's defaults for UCX into the environment, so call it before other threads read that. A task that
// listens on loopback keeps UCX there too.
void PrepareForUcx(bool is_on_loopback);

// Making and connecting one throw UNAVAILABLE. It cannot tell that its peer has died.
class UcxCarrier : public Carrier {
 public:
  static std::shared_ptr<UcxCarrier> Make(bool keeps_to_shared_memory);

  virtual std::string Address() const = 0;
  // Before Start. UCX does not check an address, so it must come from a peer that is trusted.
  virtual void Connect(const std::string& address) = 0;
};

}  // namespace runnel
