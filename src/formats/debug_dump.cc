#include "formats/debug_dump.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/timer.h"
#include "formats/graph_proto.h"
#include "formats/tensor_proto.h"
#include "proto/event.pb.h"

namespace runnel {
namespace {

constexpr std::string_view kFileScheme = "file://";

// The reader orders dumps by the time in their names, so no two share one.
int64_t NextTimestamp() {
  static std::mutex mutex;
  static int64_t last = 0;
  const std::lock_guard lock(mutex);
  return last = std::max(last + 1, MicrosSince1970());
}

std::string DeviceFolder(const std::string& device) {
  return "_tfdbg_device_" + absl::StrReplaceAll(device, {{"/", ","}, {":", "_"}});
}

std::string JsonText(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void WriteEvent(const FileAccess& files, const std::string& stem, proto::Event& event) {
  const int64_t timestamp = NextTimestamp();
  event.set_wall_time(static_cast<double>(timestamp));
  WriteFileAtomically(PrepareToWrite(Cat(stem, "_", timestamp), files), event.SerializeAsString());
}

}  // namespace

DebugDump::DebugDump(const std::string& url, const FileAccess& files) : files_(files) {
  if (!url.starts_with(kFileScheme)) {
    throw Unimplemented("Runnel cannot send watched tensors to '", url, "'; use a file:// URL");
  }
  folder_ = url.substr(kFileScheme.size());
  files.Check(folder_);
}

void DebugDump::Write(const DebuggedStep& step) const {
  proto::Event event;
  event.mutable_log_message()->set_message(JsonText({{"global_step", step.global_step},
                                                     {"session_run_index", step.session_run_index},
                                                     {"executor_step_index", step.executor_step_index},
                                                     {"input_names", step.feeds},
                                                     {"output_names", step.fetches},
                                                     {"target_nodes", step.targets}}));
  const auto index = absl::Dec(step.session_run_index, absl::kZeroPad14);
  WriteEvent(files_, absl::StrCat(folder_, "/_tfdbg_core_metadata_sessionrun", index), event);
}

void DebugDump::Write(const std::string& device, const GraphSpec& partition) const {
  proto::GraphDef graph;
  GraphToProto(partition, graph);
  proto::Event event;
  event.set_graph_def(graph.SerializeAsString());
  WriteEvent(files_,
             Cat(folder_, "/", DeviceFolder(device), "/_tfdbg_graph_hash", WireHash(event.graph_def())),
             event);
}

void DebugDump::Write(const DumpedTensor& tensor) const {
  proto::Event event;
  proto::Summary::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(tensor.node);
  value.set_node_name(Cat(tensor.node, ":", tensor.port, ":", tensor.debug_op));
  value.mutable_tensor()->set_dtype(DTypeToProto(tensor.dtype));
  if (tensor.value.has_value()) TensorToStoredProto(tensor.value, *value.mutable_tensor());
  auto& plugin = *value.mutable_metadata()->mutable_plugin_data();
  plugin.set_plugin_name("debugger");
  plugin.set_content(JsonText(
      {{"device", tensor.device}, {"outputSlot", tensor.port}, {"numChunks", 1}, {"chunkIndex", 0}}));
  WriteEvent(files_,
             Cat(folder_, "/", DeviceFolder(tensor.device), "/", tensor.node, "_", tensor.port, "_",
                 tensor.debug_op),
             event);
}

}  // namespace runnel
