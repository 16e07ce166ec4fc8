#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/signature.h"
#include "runnel/tls.h"

namespace runnel::v1 {

struct SessionOptions {
  // "grpc://HOST:PORT" of a Runnel or TensorFlow task. With none, the session is in this process.
  std::string target = {};
  // As in ModelOptions. On a cluster it is the tasks that read the checkpoint.
  std::vector<std::string> tags = {};
  std::string signature = {};
  std::string checkpoint = {};
  // A ConfigProto, as text or serialised. With none, a node whose device is missing runs on another.
  std::optional<std::string> config = {};
  TlsFiles tls = {};
  // Whether its variables are apart from those of the cluster's other sessions. They always are if opening
  // restores a checkpoint or runs init ops, so that it cannot overwrite a job that is training.
  bool isolated = false;
};

// A graph and its variables, here or on a cluster, of which each step may run any part.
// Any threads may call its methods at once. Moving and destroying it are for one thread alone.
class RUNNEL_API Session {
 public:
  // `path` is as for Model::Load.
  static Result<Session> Open(const std::string& path, const SessionOptions& options = {}) noexcept;

  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  // Inputs and outputs are keys of the signature or tensor names, and `targets` are nodes to run for their
  // effects. If `step_stats` is given, it gets a serialised StepStats.
  Result<Tensors> Run(const Tensors& inputs, const std::vector<std::string>& outputs,
                      const std::vector<std::string>& targets = {},
                      std::string* step_stats = nullptr) const noexcept;

  // What the model declares of these names. With no `outputs`, it gives the signature's.
  Result<Signature> Describe(const std::vector<std::string>& inputs,
                             const std::vector<std::string>& outputs) const noexcept;

  // Whether the model came with a Saver, which Save needs.
  bool can_save() const noexcept;
  // Writes a checkpoint. On a cluster it is the tasks that write.
  Status Save(const std::string& prefix) const noexcept;

  // Cancels the steps and frees the session. Later calls are CANCELLED. The destructor does this too.
  Status Close() noexcept;

 private:
  struct State;
  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace runnel::v1
