#pragma once

#include <string_view>

#include "compiler/place/placer.h"

namespace runnel {

// `ops`, and those that only a Python client runs. A task must know their ports to send them back to it.
class WithClientOps : public SignatureSource {
 public:
  explicit WithClientOps(const SignatureSource& ops) : ops_(ops) {}
  const Signature* FindSignature(std::string_view op) const override;

 private:
  const SignatureSource& ops_;
};

// Checks and places the lowered graph of a function. A packed argument becomes an _Arg for each member, and a
// reader gets the one on its own device.
void PlaceFunction(Graph& graph, const SignatureSource& ops, const PlacerOptions& options);

}  // namespace runnel
