#pragma once

#include <absl/container/flat_hash_set.h>

#include <span>
#include <vector>

#include "compiler/patch/editor.h"

namespace runnel {

// Edges that have surely arrived, alive, once certain others have. It looks only a short way back.
class Arrived {
 public:
  // The control edges count only by what lies behind them, unless `counts_controls`.
  Arrived(std::span<const Endpoint> inputs, std::span<Node* const> controls, bool counts_controls = true);

  bool Has(Endpoint edge) const { return edges_.contains(Key(edge)); }

 private:
  // Only a Switch's ports differ in whether they are live.
  static std::pair<const Node*, int> Key(Endpoint edge);

  absl::flat_hash_set<std::pair<const Node*, int>> edges_;
};

// What a node that no longer reads `dropped`, but still has what `arrived` says, must wait for. That keeps it
// after the same side effects, in the same frame, and dead in the same steps.
std::vector<Endpoint> MissingWaits(const Editor& editor, std::span<const Endpoint> dropped,
                                   const Arrived& arrived);

}  // namespace runnel
