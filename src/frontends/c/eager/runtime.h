#pragma once

#include <memory>
#include <mutex>

#include "compiler/plan_cache.h"
#include "compiler/program.h"
#include "formats/session_config.h"
#include "session/function_table.h"

namespace runnel::c_api {

// Runs single ops and functions, each as a program that is kept for its attributes. Thread-safe.
class EagerRuntime {
 public:
  explicit EagerRuntime(SessionConfig config);

  // The same function may be added again, and must then be removed as often.
  void AddFunction(FunctionSpec function);
  void RemoveFunction(std::string_view name);
  bool HasFunction(std::string_view name) const;
  // A FunctionDef. Throws NOT_FOUND.
  std::string DefinitionOf(std::string_view name) const;
  // Of an op or a function. Throws NOT_FOUND.
  std::shared_ptr<const Signature> SignatureOf(std::string_view name) const;

  // Nothing runs if there would be more results than `room`.
  std::vector<Tensor> Run(const Signature& signature, const Attrs& attrs, std::vector<Tensor> inputs,
                          size_t room);

  void ClearCaches();
  // Calls may nest. What belongs to the steps between them lasts until the outermost ends.
  void StartStep();
  void EndStep();

 private:
  std::shared_ptr<const Program> Compile(const FunctionAttr& callee) const;

  const SessionConfig config_;
  FunctionTable functions_;
  PlanCache<Program> programs_{4096};

  mutable std::mutex mutex_;
  std::shared_ptr<const Device> device_;
  int open_steps_ = 0;
  std::vector<std::shared_ptr<Step>> kept_steps_;
};

}  // namespace runnel::c_api
