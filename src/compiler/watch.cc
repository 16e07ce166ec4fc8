#include "compiler/watch.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <map>

#include "base/error.h"
#include "graph/check.h"

namespace runnel {
namespace {

void ReadSetting(absl::string_view setting, Attrs& attrs) {
  const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(setting, '=');
  const std::string_view name = ToStd(absl::StripAsciiWhitespace(parts.first));
  float number = 0;
  bool flag = false;
  if ((name == "lower_bound" || name == "upper_bound") && absl::SimpleAtof(parts.second, &number)) {
    return attrs.Set(name, number);
  }
  const bool is_flag = absl::SimpleAtob(absl::StripAsciiWhitespace(parts.second), &flag);
  Require(is_flag && (name == "mute_if_healthy" || name == "gated_grpc"), "'", setting,
          "' is not a debug op's setting; use lower_bound, upper_bound or mute_if_healthy");
  attrs.Set(name, flag);
}

Attrs ReadDebugOp(absl::string_view text, DType dtype) {
  std::vector<absl::string_view> words = absl::StrSplit(text, absl::ByAnyChar("(;)"), absl::SkipWhitespace());
  const std::string op(words.empty() ? "" : words[0]);
  if (op != "DebugIdentity" && op != "DebugNanCount" && op != "DebugNumericSummary") {
    throw Unimplemented("there is no debug op '", op,
                        "'; use DebugIdentity, DebugNanCount or DebugNumericSummary");
  }
  if (op != "DebugIdentity" &&
      (!IsPlain(dtype) || dtype == DType::kComplex64 || dtype == DType::kComplex128)) {
    throw FailedPrecondition(op, " cannot take ", dtype, "; set tolerate_debug_op_creation_failures");
  }
  Attrs attrs{{"debug_op", op}, {"T", dtype}};
  for (size_t index = 1; index < words.size(); ++index) ReadSetting(words[index], attrs);
  return attrs;
}

std::vector<Node*> AddWatchers(Graph& graph, Endpoint tensor, PortType type, const TensorWatch& watch) {
  const Node& node = *tensor.node;
  std::vector<Node*> watchers;
  for (const std::string& debug_op : watch.debug_ops) {
    Attrs attrs;
    const Status status = Capture([&] { attrs = ReadDebugOp(debug_op, type.dtype); });
    if (!status.ok() && watch.tolerates_failure) continue;
    if (!status.ok()) throw Error(WithPrefix(status, Cat("cannot watch ", node)));
    attrs.Set("node", node.name);
    attrs.Set("port", int64_t{tensor.port});
    attrs.Set("debug_urls", AttrList{.strings = watch.urls});
    watchers.push_back(graph.Add(Cat("__dbg_", node.name, ":", tensor.port),
                                 type.is_ref ? "_RunnelRefWatch" : "_RunnelWatch", {tensor},
                                 std::move(attrs)));
    watchers.back()->device = node.device;
    graph.targets.push_back(watchers.back());
  }
  return watchers;
}

// An Enter fires in only one turn of its loop, so its readers cannot wait for its watchers.
void HoldReaders(Endpoint tensor, const std::vector<Use>& uses, const std::vector<Node*>& watchers) {
  for (const Use use : uses) {
    Node& reader = *use.consumer;
    if (use.input == Use::kControl || reader.inputs[use.input] != tensor || IsOp(*tensor.node, "Enter"))
      continue;
    reader.controls.insert(reader.controls.end(), watchers.begin(), watchers.end());
  }
}

}  // namespace

void InsertWatches(Graph& graph, const std::vector<TensorWatch>& watches, const SignatureSource& ops) {
  if (watches.empty()) return;
  std::map<std::string_view, std::vector<const TensorWatch*>> by_node;
  for (const TensorWatch& watch : watches) by_node[watch.node].push_back(&watch);
  const std::vector<NodeTypes> types = CheckGraph(graph, ops);
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  for (Node* node : graph.nodes()) {
    const auto found = by_node.find(by_node.contains(node->name) ? std::string_view(node->name) : "*");
    // Only a Merge may read a NextIteration.
    if (found == by_node.end() || IsOp(*node, "NextIteration")) continue;
    const std::vector<PortType>& outputs = types[node->id].outputs;
    for (int port = 0; port < std::ssize(outputs); ++port) {
      for (const TensorWatch* watch : found->second) {
        if (watch->port >= 0 && watch->port != port) continue;
        HoldReaders({node, port}, uses[node->id], AddWatchers(graph, {node, port}, outputs[port], *watch));
      }
    }
  }
}

}  // namespace runnel
