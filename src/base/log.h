#pragma once

#include <string_view>

namespace runnel {

// From then on, each line is an object with `time`, `level` and `message`. Call it before any thread starts.
void LogAsJson();

// Lines go to stderr. These wrappers keep spdlog's headers out of every other file.
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
// For what each of a server's sessions would repeat. Only so many lines are remembered.
void LogWarningOnce(std::string_view message);

}  // namespace runnel
