#pragma once

// What a model holds, and whether Runnel can run it, found without restoring or running anything.

#include <map>
#include <set>
#include <string>

#include "session/model_interface.h"

namespace runnel {

struct ModelSurvey {
  ModelSurvey(const ModelFile& file, const std::string& checkpoint);

  bool can_run() const { return missing_ops.empty() && problems.empty(); }

  size_t nodes = 0;
  double constant_bytes = 0;
  // How many nodes have each op, those of functions included.
  std::map<std::string, int> op_counts;
  // Those that a signature or the set-up needs, or with no signature any node. StableHLO's are among them.
  std::set<std::string> missing_ops;
  // Why a signature cannot run, by its key. The empty key stands for a graph that has none.
  std::map<std::string, std::string> problems;
  // Of a graph with no signature, with the shapes that can be inferred.
  ModelInterface guessed;
};

}  // namespace runnel
