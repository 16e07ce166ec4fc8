#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <set>

namespace runnel {
namespace {

spdlog::logger& Logger() {
  static auto* logger = new spdlog::logger("runnel", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *logger;
}

}  // namespace

void LogInfo(std::string_view message) { Logger().log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Logger().log(spdlog::level::warn, message); }

void LogWarningOnce(std::string_view message) {
  constexpr size_t kMostRemembered = 256;
  static std::mutex mutex;
  static auto* logged = new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  if (logged->size() == kMostRemembered) logged->clear();
  if (logged->emplace(message).second) LogWarning(message);
}

}  // namespace runnel
