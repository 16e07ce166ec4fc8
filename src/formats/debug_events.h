#pragma once

#include <string>

#include "base/file_access.h"
#include "tensor/tensor.h"

namespace runnel {

// One tensor of a function that tf.debugging.experimental.enable_dump_debug_info has instrumented.
struct TensorTrace {
  std::string context;
  std::string op;
  int port = 0;
  int mode = 0;
  std::string device;
};

struct DebugRun {
  std::string folder;
  std::string id;
  // How many of the latest traces are kept. With 0 or less, all are.
  int64_t kept = 0;
};

// Adds to this process's set of files in the folder, which TensorBoard's debugger reads. The trace reaches
// them within a second.
void WriteTensorTrace(const DebugRun& run, const FileAccess& files, const TensorTrace& trace,
                      const Tensor& value);

}  // namespace runnel
