#include "frontends/c/run/session_options.h"

#include <cstdlib>

#include "cluster/client/open_session.h"
#include "cluster/client/remote_session.h"
#include "frontends/cpp/options.h"
#include "tensorflow/c/c_api_experimental.h"

namespace runnel::c_api {

Access AccessFromEnvironment() {
  const auto variable = [](const char* name) { return std::string(TextOrEmpty(std::getenv(name))); };
  return v1::ReadAccess({variable("RUNNEL_TLS_CERT"), variable("RUNNEL_TLS_KEY"), variable("RUNNEL_TLS_CA")});
}

std::unique_ptr<ClientSession> OpenSession(const TF_SessionOptions* options) {
  const std::string& target = Need(options, "the session's options").target;
  return runnel::OpenSession(target, {}, options->config,
                             target.empty() ? Access() : AccessFromEnvironment());
}

}  // namespace runnel::c_api

using namespace runnel;
using namespace runnel::c_api;

TF_SessionOptions* TF_NewSessionOptions() { return new (std::nothrow) TF_SessionOptions; }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetTarget(TF_SessionOptions* options, const char* target) {
  Logged([&] { Need(options, "the session's options").target = TextOrEmpty(target); });
}

void TF_SetConfig(TF_SessionOptions* options, const void* proto, size_t length, TF_Status* status) {
  Report(status, [&] {
    Need(options, "the session's options").config =
        Parse<proto::ConfigProto>(Bytes(proto, length), "ConfigProto");
  });
}

TF_Buffer* TF_CreateConfig(unsigned char /*enable_xla*/, unsigned char /*gpu_memory_grows*/,
                           unsigned int num_cpu_devices) {
  return Logged([&] {
    proto::ConfigProto config;
    auto& count = *config.add_device_count();
    count.set_key("CPU");
    count.set_value(static_cast<int>(num_cpu_devices));
    return NewBuffer(config.SerializeAsString());
  });
}

TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace) {
  return Logged([&] {
    proto::RunOptions options;
    if (enable_full_trace != 0) options.set_trace_level(proto::RunOptions::FULL_TRACE);
    return NewBuffer(options.SerializeAsString());
  });
}

void TF_Reset(const TF_SessionOptions* options, const char** containers, int count, TF_Status* status) {
  Report(status, [&] {
    if (Need(options, "the session's options").target.empty())
      throw Unimplemented(
          "sessions in this process share no resources to reset; close them, or give a target");
    const std::vector<std::string> names = Texts(containers, count, "containers", "a container");
    ResetCluster(options->target, names, AccessFromEnvironment());
  });
}
