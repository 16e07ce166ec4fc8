#pragma once

#include <memory>

#include "runnel/export.h"

namespace runnel::v1 {

// How many threads compute at once in this process, callers included. 0 restores the default: the cores of
// the affinity mask, or of the CPU quota if that is less. No result depends on it.
RUNNEL_API void SetThreads(int threads) noexcept;
RUNNEL_API int Threads() noexcept;

// Cancels the steps of the thread that made it, for as long as it lives: those of a Model, a Session or
// TensorFlow's C API. That thread must also destroy it. A newer one hides an older one until then.
class RUNNEL_API Canceller {
 public:
  Canceller();
  Canceller(const Canceller&) = delete;
  Canceller& operator=(const Canceller&) = delete;
  ~Canceller();

  // From any thread. The step under way, and every later one, ends with CANCELLED.
  void Cancel() const noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel::v1
