#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace runnel::cuda {

class Fault : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    kNoGpu,
    kOutOfMemory,
    // No kernel suits the net.
    kUnsupported,
    // A gather met an index outside its table.
    kBadIndex,
    // A call or a launch failed, and the GPU can go on.
    kFailed,
    // CUDA refuses all further work from this process.
    kLost,
  };

  Fault(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace runnel::cuda
