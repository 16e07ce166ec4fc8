#pragma once

#include <memory>
#include <mutex>

#include "cluster/eager/planned_function.h"
#include "compiler/plan_cache.h"

namespace runnel {

// An op or a function with its attributes and device. It is planned for each way that its arguments may lie,
// and again when the cluster changes. Thread-safe.
class Callee : public Callable {
 public:
  // `library` holds all that it may call. `node_states` is where a function that a client calls keeps the
  // state of its seeded ops. Without it they keep that in the context.
  Callee(std::shared_ptr<const EagerHost> host, FunctionAttr function, std::string device,
         std::shared_ptr<const FunctionLibrary> library, std::shared_ptr<Resources> node_states = nullptr);

  const std::string& name() const { return function_.name; }
  const std::shared_ptr<Resources>& node_states() const { return node_states_; }

  // A client's call. See PlannedFunction::Start.
  void Call(std::shared_ptr<Step> step, int64_t operation, std::vector<Argument> arguments,
            CallDone done) const;
  // A kernel's, such as a dataset's.
  void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
             ResultsCallback done) const override;

  // For a component that another task has placed, in which every stateful node runs.
  const Program& AsComponent() const;

 private:
  bool is_function() const { return library_->contains(function_.name); }
  ArgumentPlace PlaceOf(const Held& value) const;
  std::shared_ptr<const PlannedFunction> PlanFor(const std::vector<Argument>& arguments) const;
  std::shared_ptr<const PlannedFunction> Plan(const std::vector<Argument>& arguments,
                                              const std::shared_ptr<const ClusterView>& view) const;
  Graph Import(const std::vector<Argument>& arguments) const;
  CompileOptions OptionsOfPrograms(bool fuses) const;

  const std::shared_ptr<const EagerHost> host_;
  const FunctionAttr function_;
  const std::string device_;
  const std::shared_ptr<const FunctionLibrary> library_;
  size_t most_arguments_ = SIZE_MAX;
  const std::shared_ptr<Resources> node_states_;
  mutable PlanCache<PlannedFunction> plans_{64};
  mutable std::mutex component_mutex_;
  mutable std::unique_ptr<Program> component_;
};

}  // namespace runnel
