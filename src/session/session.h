#pragma once

// What the C and C++ APIs know of a session, whether it runs in this process or on a master.

#include <memory>
#include <string>
#include <vector>

#include "compiler/session_graph.h"
#include "formats/model_file.h"
#include "proto/master.pb.h"

namespace runnel {

// A graph that grows, and the state of its steps: in this process, or on a master. Thread-safe.
class ClientSession {
 public:
  virtual ~ClientSession() = default;

  virtual void Extend(GraphSpec more) = 0;

  // Returns the fetches in order, which may share their elements with anything. `metadata` may be null.
  virtual std::vector<Tensor> Run(const StepRequest& request, std::vector<Tensor> feeds,
                                  const proto::RunOptions& options, proto::RunMetadata* metadata) = 0;
  std::vector<Tensor> Run(const StepRequest& request, std::vector<Tensor> feeds) {
    return Run(request, std::move(feeds), proto::RunOptions::default_instance(), nullptr);
  }

  // Returns a handle.
  virtual std::string BeginPartialRun(const StepRequest& whole) = 0;
  virtual std::vector<Tensor> RunPart(const std::string& handle, const StepRequest& part,
                                      std::vector<Tensor> feeds) = 0;

  virtual std::vector<proto::DeviceAttributes> ListDevices() = 0;

  // Cancels the steps and frees the state. Later calls are CANCELLED, but for this one.
  virtual void Close() = 0;

  // Restores `checkpoint`, or else the model's own, and runs its init ops. On a cluster the tasks read the
  // files. It comes before any step.
  virtual void SetUp(const ModelFile& model, const std::string& checkpoint);
};

// The one device of a session in this process.
proto::DeviceAttributes DescribeLocalDevice();

Error SessionClosed();

}  // namespace runnel
