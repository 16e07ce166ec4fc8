#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "graph/spec.h"

namespace runnel {

struct DebuggedStep {
  int64_t global_step = 0;
  // Among the steps of its session, and among those with the same feeds, fetches and targets.
  int64_t session_run_index = 0;
  int64_t executor_step_index = 0;
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
};

struct DumpedTensor {
  std::string device;
  std::string node;
  int port = 0;
  std::string debug_op;
  DType dtype = DType::kInvalid;
  Tensor value;  // None for a variable that is not initialised.
};

// A folder in the layout that TensorFlow's DebugDumpDir reads: one Event in each file.
class DebugDump {
 public:
  // Any URL but "file://FOLDER" is UNIMPLEMENTED. `files` must outlive it.
  DebugDump(const std::string& url, const FileAccess& files);

  const std::string& folder() const { return folder_; }

  void Write(const DebuggedStep& step) const;
  void Write(const std::string& device, const GraphSpec& partition) const;
  void Write(const DumpedTensor& tensor) const;

 private:
  std::string folder_;
  const FileAccess& files_;
};

}  // namespace runnel
