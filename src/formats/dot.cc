#include "formats/dot.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "graph/import.h"

namespace runnel {
namespace {

// Graphviz reads backslashes and entities in a label.
std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(absl::CHexEscape(ToAbsl(text)),
                             {{"\\\"", "&quot;"}, {"\\", "\\\\"}, {"&", "&amp;"}});
}

}  // namespace

std::string ToDot(const GraphSpec& graph) {
  std::string dot = "digraph {\n  node [shape=box];\n";
  for (const NodeSpec& node : graph.nodes) {
    const std::string name = Escaped(node.name);
    const auto* value = std::get_if<Tensor>(node.attrs.Find("value"));
    dot += Cat("  \"", name, "\" [label=\"", name, "\\n", Escaped(node.op),
               value != nullptr ? Cat(" ", *value) : "", "\"];\n");
    for (const std::string_view input : node.inputs) {
      const bool is_control = input.starts_with('^');
      const TensorName source = ParseTensorName(input.substr(is_control ? 1 : 0));
      dot += Cat("  \"", Escaped(source.node), "\" -> \"", name, "\"",
                 is_control        ? " [style=dashed]"
                 : source.port > 0 ? Cat(" [label=", source.port, "]")
                                   : "",
                 ";\n");
    }
  }
  return dot + "}\n";
}

}  // namespace runnel
