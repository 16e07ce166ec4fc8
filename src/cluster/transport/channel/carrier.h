#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/error.h"
#include "cluster/transport/slices.h"

namespace runnel {

// Takes a channel's bytes to one peer and brings back its own, in order. Thread-safe.
class Carrier {
 public:
  // Its methods do not throw, and are called with no lock held. Calls of OnBytes do not overlap.
  class Listener {
   public:
    virtual ~Listener() = default;
    // Returns whether the rest of a message is under way.
    virtual bool OnBytes(std::string_view bytes) = 0;
    // Where the next bytes belong, if they are part of a body. OnBytes need not copy those that are read
    // there.
    virtual std::span<char> Vacancy() { return {}; }
    virtual void OnWritten() = 0;
    virtual void Close(const Status& reason) = 0;
  };

  virtual ~Carrier() = default;

  // The listener is kept until the carrier stops.
  virtual void Start(std::shared_ptr<Listener> listener) = 0;
  virtual void Stop() = 0;

  // True if it is ready for the next frame at once. Otherwise OnWritten tells when it is.
  virtual bool Write(Slices frame) = 0;
  virtual size_t frame_bytes() const = 0;
};

}  // namespace runnel
