#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

namespace runnel {
namespace {

bool logs_json = false;

spdlog::logger& Logger() {
  static auto* logger = new spdlog::logger("runnel", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *logger;
}

void Log(spdlog::level::level_enum level, std::string_view message) {
  if (!logs_json) return Logger().log(level, message);
  Logger().log(level, std::string_view(nlohmann::json(message).dump(
                          -1, ' ', false, nlohmann::json::error_handler_t::replace)));
}

}  // namespace

void LogAsJson() {
  logs_json = true;
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})",
                       spdlog::pattern_time_type::utc);
}

void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }

void LogWarningOnce(std::string_view message) {
  constexpr size_t kMostRemembered = 256;
  static std::mutex mutex;
  static auto* logged = new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  if (logged->size() == kMostRemembered) logged->clear();
  if (logged->emplace(message).second) LogWarning(message);
}

}  // namespace runnel
