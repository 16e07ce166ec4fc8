#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <utility>

namespace runnel {

// Closes its descriptor, unless that is negative.
class OwnedSocket {
 public:
  explicit OwnedSocket(int descriptor) : descriptor_(descriptor) {}
  OwnedSocket(OwnedSocket&& other) noexcept : descriptor_(other.Release()) {}
  OwnedSocket& operator=(OwnedSocket&&) = delete;
  ~OwnedSocket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }
  int Release() { return std::exchange(descriptor_, -1); }
  void SetOption(int level, int name, int value) const {
    setsockopt(descriptor_, level, name, &value, sizeof value);
  }

  // Sends small messages at once, and fails about two minutes after the peer's host falls silent.
  void TuneConnection() const;

 private:
  int descriptor_;
};

}  // namespace runnel
