#include "session/threads.h"

#include <absl/synchronization/mutex.h>

#include "base/scheduler.h"

namespace runnel {

void ConfigureThreads(const SessionConfig& config) {
  if (config.intra_op_threads != 0) SetIntraOpThreads(config.intra_op_threads);
  if (config.inter_op_threads != 0) SetInterOpThreads(config.inter_op_threads);
  if (config.disable_thread_spinning) AllowSpinning(false);
  // Debian's Abseil otherwise records the order of every lock that gRPC takes, behind one global lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace runnel
