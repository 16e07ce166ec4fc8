#include "frontends/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "base/memory_limit.h"
#include "base/own_thread.h"
#include "frontends/cli/arguments.h"

namespace runnel {

LoadProgress::LoadProgress() {
  if (isatty(STDERR_FILENO) != 0) thread_ = StartThread("progress", [this] { Show(); });
}

LoadProgress::~LoadProgress() {
  is_done_.Notify();
  if (thread_.joinable()) thread_.join();
}

void LoadProgress::Show() {
  constexpr char kEraseLine[] = "\r\x1b[K";
  int seconds = 0;
  while (!is_done_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    const std::string tensors = FormatBytes(static_cast<double>(std::max<int64_t>(MemoryInUse(), 0)));
    std::fputs(fmt::format("{}Loading: {} s, {} of tensors", kEraseLine, ++seconds, tensors).c_str(), stderr);
  }
  if (seconds > 0) std::fputs(kEraseLine, stderr);
}

}  // namespace runnel
