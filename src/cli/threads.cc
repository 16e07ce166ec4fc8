#include "cli/threads.h"

#include <absl/synchronization/mutex.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/files.h"
#include "base/parallel.h"
#include "base/thread_pool.h"
#include "cli/process.h"

namespace runnel {
namespace {

constexpr char kWaitPolicy[] = "OMP_WAIT_POLICY";
constexpr char kSpinCount[] = "GOMP_SPINCOUNT";

void Restart() {
  const std::vector<std::string>& words = OwnCommandLine();
  execv(OwnProgram().c_str(), CStrings(words).data());
  ThrowFileError(errno, "restart", words[0]);
}

void RestartWithoutSpinning() {
  const char* policy = std::getenv(kWaitPolicy);
  if (policy != nullptr && std::string_view(policy) == "passive") return;
  setenv(kWaitPolicy, "passive", 1);
  unsetenv(kSpinCount);
  Restart();
}

}  // namespace

void ShortenSpinning() {
  if (std::getenv(kWaitPolicy) != nullptr || std::getenv(kSpinCount) != nullptr) return;
  setenv(kSpinCount, "15000", 1);
  Restart();
}

void ConfigureThreads(const SessionConfig& config) {
  if (config.disable_thread_spinning) RestartWithoutSpinning();
  SetIntraOpThreads(config.intra_op_threads);
  SetPoolThreads(config.inter_op_threads);
  // Debian's Abseil otherwise records the order of every lock that gRPC takes, behind one global lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace runnel
