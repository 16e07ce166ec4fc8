#include <fmt/core.h>

#include "base/files.h"
#include "base/log.h"
#include "compiler/patch/patch_limit.h"
#include "formats/dot.h"
#include "frontends/cli/commands.h"
#include "session/standalone_graph.h"
#include "session/threads.h"

namespace runnel {
namespace {

void PrintReport(const StandaloneGraph& result, const PatchLimit& limit) {
  double seconds = 0;
  int64_t patches = 0;
  fmt::print("{:<30}{:>6}{:>9}{:>9}{:>9}{:>11}\n", "pass", "round", "patches", "removed", "left", "ms");
  for (const PassReport& pass : result.report.passes) {
    fmt::print("{:<30}{:>6}{:>9}{:>9}{:>9}{:>11.2f}\n", pass.pass, pass.round, pass.patches,
               pass.nodes_before - pass.nodes_after, pass.nodes_after, pass.seconds * 1e3);
    seconds += pass.seconds;
    patches += pass.patches;
  }
  fmt::print("\n{} nodes became {}, by {} patches in {:.1f} ms\n", result.nodes_before,
             result.graph.nodes.size(), patches, seconds * 1e3);
  fmt::print("{}", limit.Report());
  for (const ModelPort& input : result.interface.inputs)
    fmt::print("input  {}: {}\n", input.name, input.tensor);
  for (const ModelPort& output : result.interface.outputs)
    fmt::print("output {}: {}\n", output.name, output.tensor);
}

}  // namespace

void OptimizeModel(const ModelArguments& arguments, const OptimizeArguments& optimize) {
  const SessionConfig config = ReadSessionConfig(arguments.config);
  ConfigureThreads(config);
  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  const StandaloneOptions options{config.rewrites, arguments.checkpoint, !optimize.keep_variables};
  const PatchLimit limit(arguments.stop_after);
  const StandaloneGraph result = InContext(
      [&] {
        return MakeStandalone(file,
                              ChooseInterface(file, arguments.signature, arguments.inputs, arguments.outputs,
                                              Outputs::kTensorsOrNodes),
                              options);
      },
      arguments.model);
  if (!optimize.save.empty()) WriteGraphFile(optimize.save, result.graph);
  if (!optimize.dot.empty()) WriteFileAtomically(optimize.dot, ToDot(result.graph));
  PrintReport(result, limit);
  if (!result.state.empty() && !optimize.keep_variables) {
    LogWarning(Cat("the graph still has state, such as '", result.state[0],
                   "', but nothing to restore or initialise it"));
  }
}

}  // namespace runnel
