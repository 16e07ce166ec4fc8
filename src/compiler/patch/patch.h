#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/patch/editor.h"

namespace runnel {

// A pass's proposal to compute one node's outputs in another way. The pass answers for the values. The patch
// answers for the rest:
//
// - The node keeps its name, device and dtypes, so fetches, targets and control edges from it hold.
// - It still waits for the side effects that it waited for, in the same frame, and is dead in the same steps.
// - A copy of a ref variable does not become a view of it.
// - A node that is not pure is only rewired, unless the pass says Discarding.
//
// Each way to finish returns whether the patch was accepted. One that would make a malformed node throws.
class Patch {
 public:
  Patch(Editor& editor, Node& node, std::string_view rule) : editor_(editor), node_(node), rule_(rule) {}

  // The pass means to drop what the node does besides computing.
  Patch& Discarding() {
    discards_ = true;
    return *this;
  }

  // For Fuse: the name by which errors and timelines are to know the node. Nothing finds it by name any more.
  Patch& Named(std::string name) {
    name_ = std::move(name);
    return *this;
  }

  // Helpers, which are kept if the finished node uses them. Here and in Become, attributes for the dtypes
  // and the number of inputs may be left out.
  Endpoint Add(std::string op, std::vector<Endpoint> inputs, Attrs attrs = {});
  Endpoint Constant(Tensor value);
  // With exactly these control edges, and so in any frame.
  Endpoint AddAfter(std::vector<Node*> controls, std::string op, std::vector<Endpoint> inputs,
                    Attrs attrs = {});

  // Input `index` of `source`, as a value that waits for all that `source` does. Empty if its dtype is
  // unknown.
  std::optional<Endpoint> Through(const Node& source, int index);

  bool Become(std::string op, std::vector<Endpoint> inputs, Attrs attrs = {});
  bool BecomeConstants(std::vector<Tensor> values);
  // Its readers read these, by port.
  bool Forward(Endpoint value) { return Forward(std::vector{value}); }
  bool Forward(std::vector<Endpoint> values);
  // The same op on equal inputs. The pass answers for `controls`, and when Discarding for the inputs' waits
  // too.
  bool Rewire(std::vector<Endpoint> inputs, std::vector<Node*> controls);
  // The node becomes an `op` that does its own work and that of `parts`, and waits for all that they did. Any
  // input of theirs that it does not read is a constant or a part. Its later outputs take the place of
  // `others`.
  bool Fuse(std::span<Node* const> parts, std::string op, std::vector<Endpoint> inputs, Attrs attrs,
            std::span<Node* const> others = {});
  // `twin` has the same op, attributes, device and edges, and was visited earlier.
  bool MergeInto(Node& twin);

 private:
  Node Define(std::string name, std::string op, std::vector<Endpoint> inputs, Attrs attrs) const;
  std::vector<Node*> WaitsAfter(const std::vector<Endpoint>& inputs, const std::vector<Node*>& controls,
                                const std::vector<Endpoint>& dropped);
  Node* BranchAnchor(Endpoint branch);
  bool MayRedefine() const { return discards_ || editor_.traits(node_).is_pure; }
  bool CanBeSkipped(const Node& identity) const;
  void KeepWaits(Node& definition);
  bool Commit(Node definition, bool keeps_facts = false);

  Editor& editor_;
  Node& node_;
  std::string_view rule_;
  std::string name_;
  bool discards_ = false;
};

}  // namespace runnel
