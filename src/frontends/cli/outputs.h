#pragma once

// Where the values of --output and --output-bytes go.

#include <string>
#include <vector>

#include "formats/npz.h"
#include "frontends/cli/commands.h"

namespace runnel {

class OutputFiles {
 public:
  // An unknown scheme is refused here, before the work whose result it would lose.
  explicit OutputFiles(const ModelArguments& arguments);

  // What was asked for. With none, the model's own outputs are meant.
  const std::vector<std::string>& names() const { return names_; }

  // Each takes all the outputs in order, and handles its own share: those with a file, and those without.
  void Save(const NamedArrays& outputs) const;
  void Print(const NamedArrays& outputs, bool as_json) const;

 private:
  const std::string& FileOf(size_t output) const;

  std::vector<std::string> names_;
  std::vector<std::string> files_;
  // How many of the last outputs are saved as bare bytes.
  size_t byte_outputs_ = 0;
  // It takes every output that has no file of its own.
  std::string common_file_;
};

}  // namespace runnel
