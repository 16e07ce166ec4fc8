#pragma once

#include <string>
#include <vector>

#include "compiler/passes/optimizer.h"
#include "formats/model_file.h"
#include "session/model_interface.h"

namespace runnel {

struct StandaloneOptions {
  RewriteConfig rewrites;
  // Takes the place of a SavedModel's own.
  std::string checkpoint;
  bool freezes = true;
};

// The part of a model that some outputs need, optimised, as a graph of its own.
struct StandaloneGraph {
  GraphSpec graph;
  // Each port's `tensor` is its name in `graph`. That differs from the model's only for a fed later output.
  ModelInterface interface;
  OptimizeReport report;
  int64_t nodes_before = 0;
  // Variables and tables that the graph still uses, and that something else must fill.
  std::vector<std::string> state;
};

// Adds the placeholders that the outputs need and that no input feeds.
void AddPlaceholders(const ModelFile& file, ModelInterface& interface);

// The placeholders that the outputs need become inputs too, and declared shapes are believed. An output that
// is a node without outputs is kept to be run.
StandaloneGraph MakeStandalone(const ModelFile& file, ModelInterface interface,
                               const StandaloneOptions& options);

}  // namespace runnel
