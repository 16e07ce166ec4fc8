#include "ops/data/function.h"

namespace runnel::data {
namespace {

class Expansion : public Iterator {
 public:
  Expansion(FunctionPtr function, Element element)
      : call_(std::move(function)), element_(std::move(element)) {}

  void Transfer(State& state) override {
    std::optional<Element> inner = saved_inner_;
    if (inner_) {
      Outcome saved = Save(*inner_, state.pump());
      if (saved.HandOver(inner.emplace()) == Pull::kPending) state.Postpone();
    }
    state.Of("inner dataset").Keep(element_, has_failed_, inner);
    if (state.is_restoring()) saved_inner_ = std::move(inner);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (has_failed_) return Pull::kEnd;
    if (!inner_) {
      if (!call_.is_started()) call_.Start(pump, element_);
      Outcome made = call_.Finish(pump);
      if (made.pull == Pull::kPending) return made.pull;
      has_failed_ = true;
      made.HandOver(out);
      IteratorPtr inner = ReturnedDataset(out)->Open();
      if (saved_inner_) Restore(*inner, *std::exchange(saved_inner_, std::nullopt));
      inner_ = std::move(inner);
      has_failed_ = false;
    }
    return inner_->Next(pump, out);
  }

  Call call_;
  Element element_;
  bool has_failed_ = false;
  IteratorPtr inner_;
  // Restored, and waiting for the function's result.
  std::optional<Element> saved_inner_;
};

}  // namespace

FunctionPtr Function::Of(const Dataset& dataset, std::string_view name, int first, std::string_view types) {
  const auto captured = dataset.recipe.inputs.begin() + first;
  return std::make_shared<Function>(
      dataset.recipe.functions, dataset.attrs().Function(name),
      std::vector<Tensor>(captured, captured + std::ssize(dataset.attrs().TypeList(types))),
      dataset.recipe.copy);
}

std::vector<FunctionPtr> Function::InARow(const Dataset& dataset, int first,
                                          std::initializer_list<std::string_view> names,
                                          std::string_view suffix) {
  std::vector<FunctionPtr> functions;
  for (const std::string_view name : names) {
    functions.push_back(Of(dataset, name, first, Cat("T", name, suffix)));
    first += static_cast<int>(functions.back()->captured_.size());
  }
  return functions;
}

const Callable& Function::Prepare() const {
  if (callable_ == nullptr) callable_ = &runtime_->Instantiate(name_);
  return *callable_;
}

void Function::Start(const Pump::Caller& caller, std::shared_ptr<Step> step, Element arguments,
                     ResultsCallback done) const {
  step->numa_node = caller.step->numa_node;
  step->collectives = caller.step->collectives;
  step->node_states = caller.pipeline->NodeStates(copy_);
  Cancellation& outer = caller.step->cancellation;
  const Cancellation::Token token =
      outer.Subscribe([step](const Status& reason) { step->cancellation.Cancel(reason); });
  if (token == Cancellation::kAlreadyCancelled) return done(outer.reason(), {});
  arguments.insert(arguments.end(), captured_.begin(), captured_.end());
  // The runtime owns the plan, which must last until the call ends.
  callable_.load()->Start(std::move(step), std::move(arguments), caller.call_depth + 1,
                          [outer_step = caller.step, token, runtime = runtime_, done = std::move(done)](
                              Status status, std::vector<Tensor> results) {
                            outer_step->cancellation.Unsubscribe(token);
                            done(std::move(status), std::move(results));
                          });
}

struct Call::Run {
  enum class Phase : uint8_t { kRunning, kAwaited, kDone };

  Step step;
  std::shared_ptr<Step> callers_step;
  // Kept only if another caller may need them.
  Element arguments;
  std::weak_ptr<Pump> pump;
  std::atomic<Phase> phase{Phase::kRunning};
  Outcome outcome;
};

Call::Call(FunctionPtr function) : function_(std::move(function)) { function_->Prepare(); }

Call::~Call() {
  if (run_) run_->step.cancellation.Cancel(Cancelled("the iterator was deleted").status());
}

void Call::Start(Pump& pump, Element arguments) {
  run_ = std::make_shared<Run>();
  run_->callers_step = pump.caller().step;
  if (pump.caller().may_be_replaced) run_->arguments = arguments;
  function_->Start(pump.caller(), {run_, &run_->step}, std::move(arguments),
                   [run = run_](Status status, std::vector<Tensor> results) {
                     run->outcome = {Pull::kElement, std::move(status), std::move(results)};
                     if (run->phase.exchange(Run::Phase::kDone) != Run::Phase::kAwaited) return;
                     if (const auto waiting = run->pump.lock()) waiting->Wake();
                   });
}

Outcome Call::Finish(Pump& pump) {
  while (true) {
    Run::Phase phase = run_->phase;
    if (phase == Run::Phase::kRunning) {
      run_->pump = pump.weak_from_this();
      run_->phase.compare_exchange_strong(phase, Run::Phase::kAwaited);
    }
    if (phase != Run::Phase::kDone) return {Pull::kPending};
    if (run_->outcome.status.ok() || !run_->callers_step || !run_->callers_step->cancellation.cancelled()) {
      return std::move(std::exchange(run_, nullptr)->outcome);
    }
    if (pump.caller().step->cancellation.cancelled()) return {Pull::kPending};
    Start(pump, std::move(run_->arguments));
  }
}

void Call::Transfer(State& state) {
  std::optional<Outcome> outcome;
  if (run_ && (outcome = Finish(state.pump()))->pull == Pull::kPending) return state.Postpone();
  state.Keep(outcome);
  if (!outcome) return;
  run_ = std::make_shared<Run>();
  run_->outcome = *std::move(outcome);
  run_->phase = Run::Phase::kDone;
}

IteratorPtr Expand(FunctionPtr function, Element element) {
  return std::make_unique<Expansion>(std::move(function), std::move(element));
}

Outcome SettleOutOfRange(Outcome outcome, bool may_end_dataset) {
  if (outcome.status.code() != Code::kOutOfRange) return outcome;
  if (may_end_dataset) return {Pull::kEnd};
  return {
      Pull::kElement,
      InvalidArgument("Function invocation produced OutOfRangeError: ", outcome.status.message()).status()};
}

bool IsTrue(const Element& results) {
  Require(results.size() == 1 && results[0].dtype() == DType::kBool && results[0].elements() == 1,
          "`predicate` must return a scalar bool");
  return results[0].scalar<bool>();
}

int64_t OneInt(const Element& results, std::string_view name) {
  Require(results.size() == 1 && results[0].dtype() == DType::kInt64 && results[0].elements() == 1, "`", name,
          "` must return a scalar int64");
  return results[0].scalar<int64_t>();
}

DatasetPtr ReturnedDataset(const Element& results) {
  Require(results.size() == 1 && results[0].dtype() == DType::kVariant,
          "the function must return one dataset");
  return Dataset::From(results[0]);
}

}  // namespace runnel::data
