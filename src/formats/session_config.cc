#include "formats/session_config.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "formats/message_file.h"
#include "proto/config.pb.h"

namespace runnel {
namespace {

constexpr std::string_view kSingleThreaded = "SINGLE_THREADED_EXECUTOR";

void LogInternalChoices(const google::protobuf::Message& message) {
  static std::mutex mutex;
  static auto* logged = new std::set<std::string>;
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  const std::lock_guard lock(mutex);
  for (const auto* field : fields) {
    for (const char* word : {"mlir", "xla", "tfrt", "jit"}) {
      if (absl::StrContains(field->name(), word) && logged->insert(field->name()).second) {
        LogInfo(Cat(field->name(), " has no effect: it chooses among TensorFlow's internals"));
      }
    }
  }
}

}  // namespace

SessionConfig SessionConfigFromProto(const proto::ConfigProto& message) {
  const proto::ConfigProto::Experimental& experimental = message.experimental();
  const std::string& executor = experimental.executor_type();
  if (!executor.empty() && executor != "DEFAULT" && executor != kSingleThreaded) {
    throw NotFound("there is no executor_type '", executor, "'; use DEFAULT or ", kSingleThreaded);
  }
  Require(experimental.session_metadata().version() >= 0, "session_metadata has the version ",
          experimental.session_metadata().version(), "; count from 0");
  LogInternalChoices(experimental);
  LogInternalChoices(message.graph_options().optimizer_options());

  return {
      .intra_op_threads = std::max(message.intra_op_parallelism_threads(), 0),
      .inter_op_threads = message.inter_op_parallelism_threads(),
      .disable_thread_spinning = experimental.disable_thread_spinning(),
      .use_numa_affinity = experimental.use_numa_affinity(),
      .operation_timeout_ms = std::max<int64_t>(message.operation_timeout_in_ms(), 0),
      .log_device_placement = message.log_device_placement(),
      .single_threaded_executor = executor == kSingleThreaded,
      .lower_control_flow = !experimental.disable_functional_ops_lowering() && executor != kSingleThreaded,
      .uses_hexagon = std::ranges::any_of(
          message.device_count(),
          [](const auto& count) { return count.key() == "HEXAGON" && count.value() > 0; }),
      .rewrites = RewriteConfigFromProto(message.graph_options())};
}

SessionConfig ReadSessionConfig(const std::string& path, proto::ConfigProto& message) {
  if (!path.empty()) ReadMessageFile(path, message, RespellOldRewriteOptions);
  return InContext([&] { return SessionConfigFromProto(message); }, path);
}

SessionConfig ReadSessionConfig(const std::string& path) {
  proto::ConfigProto message;
  return ReadSessionConfig(path, message);
}

}  // namespace runnel
