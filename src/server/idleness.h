#pragma once

#include <chrono>
#include <optional>

namespace runnel {

// How long something has gone unused, as told by checks now and then. Using it reads no clock. Not
// thread-safe.
class Idleness {
 public:
  void Use() { since_.reset(); }

  // Whether every check for `limit` has found it unused.
  bool HasLasted(std::chrono::duration<double> limit, bool is_in_use) {
    const auto now = std::chrono::steady_clock::now();
    if (is_in_use) {
      Use();
      return false;
    }
    if (!since_) since_ = now;
    return now - *since_ >= limit;
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> since_;
};

}  // namespace runnel
