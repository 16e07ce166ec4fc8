#include "cli/threads.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/files.h"
#include "cli/process.h"
#include "session/threads.h"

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
  ConfigurePools(config);
}

}  // namespace runnel
