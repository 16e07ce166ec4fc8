#pragma once

#include "frontends/c/graph/graph.h"

namespace runnel::c_api {

struct FunctionOutline {
  std::string name;
  // With none, every operation that is no input.
  std::optional<std::span<const TF_Operation* const>> body;
  std::span<const TF_Output> inputs;
  std::span<const TF_Output> outputs;
  // Either list of names may be empty.
  std::span<const char* const> output_names;
  std::span<const TF_Operation* const> controls;
  std::span<const char* const> control_names;
};

// Makes a function of a part of `graph`, which must be locked.
FunctionSpec ExtractFunction(TF_Graph& graph, const FunctionOutline& outline);

}  // namespace runnel::c_api
