#include "compiler/passes/optimizer.h"

#include <algorithm>

#include "base/log.h"
#include "compiler/passes/passes.h"
#include "graph/lower.h"
#include "runtime/frames.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

enum class Rounds : uint8_t { kEach, kLast };

struct PassEntry {
  void (*run)(Editor& editor, const PassOptions& options);
  Rounds rounds = Rounds::kEach;
};

// By Pass. The last two add nodes on purpose, which a later round would only merge again.
constexpr PassEntry kPasses[] = {{PruneModel},
                                 {OptimizeFunctions},
                                 {MergeCommonSubgraphs},
                                 {StripDebugging},
                                 {FoldConstants},
                                 {SimplifyShapes},
                                 {SimplifyArithmetic},
                                 {ConvertLayout},
                                 {Remap, Rounds::kLast},
                                 {OptimizeLoops},
                                 {TrimDependencies},
                                 {SaveMemory, Rounds::kLast},
                                 {Parallelize, Rounds::kLast}};

// Unknown ops are the business of whoever runs the graph.
void Verify(Editor& editor) {
  editor.Refresh();
  Graph copy = editor.graph().Clone();
  MissingOps missing;
  FindMissingOps(copy, editor.ops(), missing);
  if (missing.empty()) CheckGraph(copy, editor.ops());
  FindFrames(copy);
}

ShapeAssumptions AssumptionsOf(const OptimizeOptions& options) {
  const bool is_bold = std::ranges::any_of(options.config.steps, &RewriteConfig::Step::is_aggressive);
  return {is_bold || options.feeds_are_checked ? options.fed_shapes : std::vector<PartialShape>(), is_bold};
}

class Driver {
 public:
  Driver(Graph& graph, const OpRegistry& ops, const OptimizeOptions& options, OptimizeReport& report)
      : options_(options),
        config_(options.config),
        report_(report),
        budget_{config_.timeout.count() > 0 ? Clock::now() + config_.timeout : Clock::time_point::max()},
        editor_(graph, ops, AssumptionsOf(options), options.is_partial_run, budget_) {}

  void Run() {
    for (int round = 1; round <= config_.rounds; ++round) {
      const int64_t patches_before = budget_.patches;
      for (const RewriteConfig::Step step : config_.steps) {
        const PassEntry& entry = kPasses[static_cast<size_t>(step.pass)];
        if (entry.rounds == Rounds::kEach ? !is_settled_ : round == config_.rounds) {
          RunPass(ToString(step.pass), round, [&](Editor& editor) {
            entry.run(editor, {options_, step.is_aggressive});
          });
        }
        if (budget_.is_out_of_time)
          return Fail(DeadlineExceeded("optimising took over ", config_.timeout.count(),
                                       " ms and was cut short; raise meta_optimizer_timeout_ms")
                          .status());
      }
      is_settled_ = budget_.patches == patches_before;
      if (!is_settled_ && round < config_.rounds) editor_.Refresh();
    }
    if (config_.verifies_result)
      Fail(Capture([&] { InContext([&] { Verify(editor_); }, "the optimised graph"); }));
  }

  void Finish() {
    editor_.Sweep([](Node&) {});
  }

  void RunPass(std::string_view name, int round, absl::FunctionRef<void(Editor&)> run) {
    const Clock::time_point start = Clock::now();
    const int64_t patches_before = budget_.patches;
    const int64_t nodes_before = editor_.needed_nodes();
    const Status status = Capture([&] {
      run(editor_);
      if (config_.verifies_each_pass) Verify(editor_);
    });
    budget_.is_out_of_time |= Clock::now() > budget_.deadline;
    report_.passes.push_back({std::string(name), round, budget_.patches - patches_before, nodes_before,
                              editor_.needed_nodes(),
                              std::chrono::duration<double>(Clock::now() - start).count()});
    if (!status.ok()) Fail(WithPrefix(status, Cat("the pass ", name, " failed")));
  }

 private:
  void Fail(const Status& status) const {
    if (status.ok()) return;
    if (config_.stops_at_failure) throw Error(status);
    LogWarning(ToStd(status.message()));
  }

  const OptimizeOptions& options_;
  const RewriteConfig& config_;
  OptimizeReport& report_;
  PatchBudget budget_;
  Editor editor_;
  // The last round changed nothing.
  bool is_settled_ = false;
};

}  // namespace

void RunFixedPasses(Graph& graph, const OpRegistry& ops, const OptimizeOptions& options,
                    std::span<const FixedPass> passes) {
  OptimizeReport report;
  Driver driver(graph, ops, options, report);
  for (const FixedPass& pass : passes) driver.RunPass(pass.name, 1, pass.run);
  driver.Finish();
  Prune(graph);
}

OptimizeReport Optimize(Graph& graph, const OpRegistry& ops, const OptimizeOptions& options) {
  OptimizeReport report;
  Prune(graph);
  const std::vector<Node*> nodes = graph.nodes();
  const auto size = std::ranges::count_if(nodes, [](const Node* node) { return node->op != "_Retval"; });
  // One call may stand for a whole model.
  const bool is_small = size < options.config.min_graph_nodes &&
                        std::ranges::none_of(nodes, [](const Node* node) { return RunsFunctions(*node); });
  if (options.config.steps.empty() || is_small) return report;

  Graph original = options.config.stops_at_failure ? graph.Clone() : Graph();
  {
    Driver driver(graph, ops, options, report);
    report.failure = Capture([&] { driver.Run(); });
    driver.Finish();
  }
  if (!report.failure.ok()) {
    if (!options.config.stops_at_failure) throw Error(report.failure);
    LogWarning(Cat(report.failure.message(), "; the graph is left as it was"));
    graph = std::move(original);
  }
  Prune(graph);
  return report;
}

}  // namespace runnel
