#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/rewrite_config.h"
#include "graph/graph.h"
#include "runtime/registry.h"

namespace runnel {

// `ops`, and those that only a Python client runs. A task must know their ports to send them back to it.
class WithClientOps : public SignatureSource {
 public:
  explicit WithClientOps(const SignatureSource& ops) : ops_(ops) {}
  const Signature* FindSignature(std::string_view op) const override;

 private:
  const SignatureSource& ops_;
};

struct ArgumentPlace {
  std::string device;
  // Only that device has the value. Any other can be handed to whichever devices read it.
  bool is_fixed = false;
};

struct FunctionPlanOptions {
  // Where a node runs unless it asks for another device or uses its state.
  std::string device;
  // The incarnation of each device that may be used.
  std::map<std::string, uint64_t> devices;
  // A packed argument has a member on each of several devices. Any other has one place.
  std::vector<std::vector<ArgumentPlace>> arguments;
  bool is_soft = true;
  RewriteConfig rewrites;
};

// What one device runs of a function. Its _Arg and _Retval nodes are numbered afresh.
struct Component {
  struct Argument {
    int index;
    int member;
  };

  std::string device;
  Graph graph;
  // Both say what each stands for in the whole function.
  std::vector<Argument> arguments;
  std::vector<int> results;
};

// Lowers, places, optimises and splits the graph of a function. A result stays where it is made.
std::vector<Component> PlanFunction(Graph graph, const OpRegistry& ops, const FunctionPlanOptions& options);

}  // namespace runnel
