#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/cancellation.h"

namespace runnel {

// A Hexagon program under qemu-hexagon, with its standard input and output on a socket.
class Emulator {
 public:
  // The first qemu-hexagon on PATH.
  static std::optional<std::string> Find();

  explicit Emulator(std::string_view program);
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator();

  // Both throw UNAVAILABLE if the process dies, and the reason if they are cancelled. It is of no use
  // afterwards.
  void Send(const void* data, size_t bytes, const Cancellation& cancellation);
  void Receive(void* data, size_t bytes, const Cancellation& cancellation);

 private:
  void Await(short event, const Cancellation& cancellation) const;
  // Kills it if need be, and returns its wait status.
  int Stop();
  [[noreturn]] void ThrowDeath();

  int socket_ = -1;
  pid_t id_ = -1;
};

}  // namespace runnel
