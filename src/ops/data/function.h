#pragma once

#include <memory>
#include <string_view>

#include "ops/data/dataset.h"

namespace runnel::data {

// A function of a dataset, with the values that it captured.
class Function {
 public:
  Function(std::shared_ptr<FunctionRuntime> runtime, FunctionAttr name, std::vector<Tensor> captured,
           uint64_t copy = 0)
      : runtime_(std::move(runtime)), name_(std::move(name)), captured_(std::move(captured)), copy_(copy) {}

  // The one in attribute `name`. It captured the op's inputs from `first` on, as many as `types` lists.
  static std::shared_ptr<const Function> Of(const Dataset& dataset, std::string_view name = "f",
                                            int first = 1, std::string_view types = "Targuments");

  // Several, whose captured inputs follow each other. Each one's types are in "T", its name and `suffix`.
  static std::vector<std::shared_ptr<const Function>> InARow(const Dataset& dataset, int first,
                                                             std::initializer_list<std::string_view> names,
                                                             std::string_view suffix);

  // Compiles it, so that a missing op fails the iterator and not each element.
  const Callable& Prepare() const;
  // Runs it in `step`, which must be new and is cancelled along with the caller's. It does not throw.
  void Start(const Pump::Caller& caller, std::shared_ptr<Step> step, Element arguments,
             ResultsCallback done) const;

 private:
  std::shared_ptr<FunctionRuntime> runtime_;
  FunctionAttr name_;
  std::vector<Tensor> captured_;
  uint64_t copy_;
  mutable std::atomic<const Callable*> callable_{nullptr};
};

using FunctionPtr = std::shared_ptr<const Function>;

// An iterator's calls of a function, one at a time. Its end cancels the call.
class Call {
 public:
  explicit Call(FunctionPtr function);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  bool is_started() const { return run_ != nullptr; }
  // Works on this thread until the function ends or must wait.
  void Start(Pump& pump, Element arguments);
  // The results or the error, or kPending while it runs. A call that was cut short with its caller starts
  // again for the next one.
  Outcome Finish(Pump& pump);
  // A call that is under way is waited for, and its results are kept.
  void Transfer(State& state);

 private:
  struct Run;

  FunctionPtr function_;
  std::shared_ptr<Run> run_;
};

// The elements of the dataset that a function makes of one element. A restored one calls the function again.
IteratorPtr Expand(FunctionPtr function, Element element = {});

// Where a function may end its dataset with OUT_OF_RANGE, that becomes the end. Elsewhere it becomes an error
// that cannot pass for one.
Outcome SettleOutOfRange(Outcome outcome, bool may_end_dataset);
// The answer of a predicate.
bool IsTrue(const Element& results);
// The answer of the function `name`, which must be a scalar int64.
int64_t OneInt(const Element& results, std::string_view name);
// The dataset that a function returned.
DatasetPtr ReturnedDataset(const Element& results);

}  // namespace runnel::data
