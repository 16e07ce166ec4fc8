#pragma once

// A session in this process, on one CPU device. It imports each step from a graph that may grow, and leaves
// the rest to a LocalRunner.

#include <string>
#include <vector>

#include "formats/session_config.h"
#include "session/closable.h"
#include "session/session.h"

namespace runnel {

class LocalSession : public ClientSession {
 public:
  LocalSession(GraphSpec graph, SessionConfig config);
  ~LocalSession() override;

  void Extend(GraphSpec more) override;
  void SetUp(const ModelFile& model, const std::string& checkpoint) override;
  std::vector<Tensor> Run(const StepRequest& request, std::vector<Tensor> feeds,
                          const proto::RunOptions& options, proto::RunMetadata* metadata) override;
  std::string BeginPartialRun(const StepRequest& whole) override;
  std::vector<Tensor> RunPart(const std::string& handle, const StepRequest& part,
                              std::vector<Tensor> feeds) override;
  std::vector<proto::DeviceAttributes> ListDevices() override;
  void Close() final;

 private:
  struct State;

  Cancellation closing_;
  Closable<State> state_;
};

}  // namespace runnel
