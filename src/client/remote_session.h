#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/connection.h"
#include "formats/model_file.h"
#include "proto/master.pb.h"

namespace runnel {

// A session on a master, Runnel's or stock's, which closes with this object. Thread-safe.
class RemoteSession {
 public:
  struct Step {
    std::vector<std::pair<std::string, Tensor>> feeds;
    std::vector<std::string> fetches;
    std::vector<std::string> targets;
  };

  RemoteSession(const std::string& target, const GraphSpec& graph, const proto::ConfigProto& config,
                Access access);
  RemoteSession(const RemoteSession&) = delete;
  RemoteSession& operator=(const RemoteSession&) = delete;
  ~RemoteSession();

  // Returns the fetches in order. With `trace`, the step is traced into it.
  std::vector<Tensor> Run(const Step& step, proto::StepStats* trace = nullptr) const;

  // Restores `checkpoint`, or else the model's own, and runs its init ops. The tasks read the files.
  void SetUp(const ModelFile& model, const std::string& checkpoint) const;

 private:
  grpc::ByteBuffer Call(std::string_view method, const grpc::ByteBuffer& request) const;

  const std::string address_;
  mutable Connection connection_;
  std::string handle_;
};

}  // namespace runnel
