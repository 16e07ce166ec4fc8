#pragma once

#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "serving/model/endpoint.h"
#include "serving/model/request_queue.h"
#include "session/model.h"

namespace runnel::serving {

// What a model's versions share.
struct ModelTraffic {
  ModelTraffic(const std::string& model, QueueLimits limits)
      : name(model), queue(std::make_shared<RequestQueue>(model, limits)) {}

  const std::string name;
  const std::shared_ptr<RequestQueue> queue;
  ModelStatistics statistics;
};

struct ServableOptions {
  std::vector<std::string> tags;
  SessionConfig config;
  std::optional<BatchOptions> batching;
  // Whether Classify and Regress insist on a signature's method_name.
  bool checks_methods = false;
  // May be null. It gives inputs of the default signature, by which a narrow precision is calibrated.
  std::function<Samples(const ServedSignature& signature)> read_samples;
};

// One version of a model, loaded. Thread-safe, and it must be owned by a shared_ptr.
class Servable : public std::enable_shared_from_this<Servable> {
 public:
  // Compiles each signature. It throws if the SavedModel is incomplete, or its default signature cannot be
  // run.
  Servable(std::shared_ptr<ModelTraffic> traffic, int64_t version, const std::string& folder,
           const ServableOptions& options);

  const std::string& name() const { return traffic_->name; }
  int64_t version() const { return version_; }
  ModelTraffic& traffic() const { return *traffic_; }
  VersionStatistics& statistics() { return statistics_; }
  const ServedSignatures& signatures() const { return *signatures_; }
  bool checks_methods() const { return checks_methods_; }

  // `inputs` has a place for each of the signature's. With no `outputs`, all are wanted. Throws
  // INVALID_ARGUMENT.
  Invocation Bind(const ServedSignature& signature, std::vector<Tensor> inputs,
                  std::span<const std::string> outputs = {});
  // One run for several invocations, whose outputs follow each other.
  Invocation Join(std::vector<Invocation> invocations);
  std::vector<std::shared_ptr<const Endpoint>> ListEndpoints() const;

  // Throws, or works until the run ends or must wait. The caller keeps this alive until `done` is called.
  void Start(Invocation invocation, std::shared_ptr<Step> step, ResultsCallback done);
  // Runs it on this thread and outside any batch. Zero is no timeout.
  std::vector<Tensor> Run(Invocation invocation, std::chrono::milliseconds timeout = {});
  bool MayChangeState(const ModelInterface& interface) { return model_->Plan(interface)->may_change_state; }

 private:
  template <class Make>
  std::shared_ptr<Endpoint> FindEndpoint(const std::string& key, const Make& make);
  void StartAlone(Endpoint& endpoint, std::vector<Tensor> inputs, std::shared_ptr<Step> step,
                  ResultsCallback done);

  const std::shared_ptr<ModelTraffic> traffic_;
  const int64_t version_;
  const std::optional<BatchOptions> batching_;
  const bool checks_methods_;
  VersionStatistics statistics_;
  std::unique_ptr<ServedSignatures> signatures_;
  std::unique_ptr<Model> model_;

  mutable std::shared_mutex mutex_;
  std::map<std::string, std::shared_ptr<Endpoint>> endpoints_;
};

}  // namespace runnel::serving
