#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "ops/data/iterator.h"
#include "runtime/kernel.h"

namespace runnel::data {

// Where steps meet an iterator: it answers their requests in order. With several shards it deals the elements
// out in turn. Thread-safe.
class Reader : public Pump {
 public:
  using Done = std::function<void(Outcome outcome)>;

  explicit Reader(IteratorPtr iterator, size_t shards = 1, DataOptions options = {})
      : iterator_(std::move(iterator)), pipeline_(std::make_shared<Pipeline>(options)), held_(shards) {}

  // Calls `done` once: before it returns if nothing must be waited for, and promptly if the step is
  // cancelled.
  void Read(Caller caller, size_t shard, Done done);
  // The same, but the element is the flat state of the reader.
  void Save(Caller caller, Done done) { Read(std::move(caller), kState, std::move(done)); }
  // Only before the first request.
  void Restore(Element flat);
  // Fails the requests that wait.
  void Abandon(const Status& reason);

 private:
  // In place of a shard.
  static constexpr size_t kState = SIZE_MAX;

  struct Request {
    Caller caller;
    size_t shard;
    Done done;
    Cancellation::Token token = Cancellation::kAlreadyCancelled;
  };
  using RequestPtr = std::shared_ptr<Request>;

  void Work() override;
  void AnswerWithState(const RequestPtr& request);
  RequestPtr Choose();
  // Whoever takes a request out of the line answers it.
  bool Claim(const RequestPtr& request);
  void Fail(const RequestPtr& request, const Status& reason);

  const IteratorPtr iterator_;
  const std::shared_ptr<Pipeline> pipeline_;
  // Only Work touches these two.
  std::vector<std::deque<Outcome>> held_;
  size_t turn_ = 0;

  std::mutex mutex_;
  std::vector<RequestPtr> requests_;
};

// Sets a kernel's outputs, once they are checked. The end is OUT_OF_RANGE.
struct Structure;
void SetComponents(KernelContext& c, const Structure& structure, Outcome& outcome);

}  // namespace runnel::data
