#include "graph/effects.h"

#include <algorithm>

#include "graph/lower.h"

namespace runnel {

bool HidesState(const Node& node) {
  constexpr std::string_view kPrefixes[] = {"TensorArray", "Stack", "Inplace", "_ParallelConcat", "Restore"};
  return std::ranges::any_of(kPrefixes,
                             [&](std::string_view prefix) { return node.op.starts_with(prefix); }) ||
         IsOneOf(node.op,
                 {"ReadFile", "MatchingFiles", "EnsureShape", "Placeholder", "PlaceholderV2", "For"}) ||
         RunsFunctions(node);
}

bool OnlyReadsState(const Node& node) {
  return IsOneOf(node.op, {"_Arg", "VarHandleOp", "Variable", "VariableV2", "ReadVariableOp",
                           "ResourceGather", "VariableShape", "RefIdentity"});
}

}  // namespace runnel
