#include "session/session.h"

#include "base/memory_limit.h"
#include "session/model_parts.h"

namespace runnel {

void ClientSession::SetUp(const ModelFile& model, const std::string& checkpoint) {
  for (const SetupCall& call : ListSetupCalls(model, checkpoint)) {
    Run({.feeds = call.feeds, .targets = call.targets}, call.paths);
  }
}

proto::DeviceAttributes DescribeLocalDevice() {
  proto::DeviceAttributes device;
  device.set_name(Device().name);
  device.set_device_type("CPU");
  device.set_memory_limit(static_cast<int64_t>(std::min<uint64_t>(MemoryLimit(), INT64_MAX)));
  // Only zero would mean something: that it is not known.
  device.set_incarnation(1);
  return device;
}

Error SessionClosed() { return Cancelled("the session has been closed; open a new one"); }

}  // namespace runnel
