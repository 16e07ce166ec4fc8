#include "session/threads.h"

#include <absl/synchronization/mutex.h>

#include "base/parallel.h"
#include "base/thread_pool.h"

namespace runnel {

void ConfigurePools(const SessionConfig& config) {
  if (config.intra_op_threads != 0) SetIntraOpThreads(config.intra_op_threads);
  if (config.inter_op_threads != 0) SetPoolThreads(config.inter_op_threads);
  // Debian's Abseil otherwise records the order of every lock that gRPC takes, behind one global lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace runnel
