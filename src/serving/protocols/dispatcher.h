#pragma once

// Takes a request of any protocol to its version, through the model's queue, and back.

#include <memory>
#include <span>

#include "serving/versions/model_set.h"

namespace runnel::serving {

// What a protocol knows of one request. Exactly one of Send and Fail is called, from any thread. Fail may
// come while Decode or Encode is at work, and must touch nothing of theirs.
class Inference {
 public:
  virtual ~Inference() = default;

  // These two may throw.
  virtual Invocation Decode(Servable& servable) = 0;
  virtual void Encode(const Servable& servable, const Endpoint& endpoint,
                      std::span<const Tensor> outputs) = 0;
  virtual void Send() = 0;
  virtual void Fail(const Status& status) = 0;

  ModelChoice model;
  Api api = Api::kPredict;
  Entrance entrance = Entrance::kGrpc;
  // About how much memory it takes.
  size_t bytes = 0;
  Clock::time_point deadline = Clock::time_point::max();
  // Fires when the caller gives up. It lives as long as this does.
  Cancellation* caller = nullptr;
};

// Thread-safe.
class Dispatcher {
 public:
  // A small request for a brief run is done on this thread, where it costs less than waking another.
  void Serve(const ModelSet& models, std::unique_ptr<Inference> inference);

  bool IsBusy() const { return in_flight_.use_count() > 1; }
  // Under one name, since callers choose the names.
  const AnswerCounts& unknown_model_answers() const { return unknown_model_answers_; }

 private:
  // Each request holds a copy.
  const std::shared_ptr<const int> in_flight_ = std::make_shared<int>();
  AnswerCounts unknown_model_answers_;
};

// Throws RESOURCE_EXHAUSTED if a request's tensors would take more than the limit, and else returns `bytes`.
size_t CheckDecodedSize(double bytes, size_t limit);

}  // namespace runnel::serving
