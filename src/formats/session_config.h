#pragma once

#include <cstdint>
#include <string>

#include "base/file_access.h"
#include "formats/rewrite_config.h"

namespace runnel {

namespace proto {
class ConfigProto;
}

// What a ConfigProto asks of the process, and of how graphs are prepared.
struct SessionConfig {
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  bool disable_thread_spinning = false;
  bool use_numa_affinity = false;
  int64_t operation_timeout_ms = 0;
  bool log_device_placement = false;
  bool single_threaded_executor = false;
  bool lower_control_flow = true;
  // `device_count` allows a HEXAGON device.
  bool uses_hexagon = false;
  RewriteConfig rewrites;
  // Which files a model or a local session may touch. No ConfigProto says this.
  FileAccess files;
};

// Refuses values that mean nothing, and logs once each field that has no effect in Runnel.
SessionConfig SessionConfigFromProto(const proto::ConfigProto& message);

// Reads a ConfigProto in text or binary form. Errors name the file. An empty path gives the defaults.
SessionConfig ReadSessionConfig(const std::string& path);
SessionConfig ReadSessionConfig(const std::string& path, proto::ConfigProto& message);

}  // namespace runnel
