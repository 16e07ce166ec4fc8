#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/hexagon/image.h"
#include "frontends/cli/commands.h"
#include "session/table_model.h"

namespace runnel {

// Reads and checks the `.gti` file of a command. Flags that only other models take are refused.
CheckedTables ReadTables(const ModelArguments& arguments);

// Its inputs, outputs, ops and sizes.
void PrintTables(const CheckedTables& checked, const Image& image);

// A `.gti` file on a device, with the arrays that the command line feeds it.
class TablesJob {
 public:
  TablesJob(const ModelArguments& arguments, std::vector<std::string> outputs, bool logs_placement);

  // The outputs that were asked for, or else all.
  const std::vector<std::string>& output_names() const { return output_names_; }
  std::vector<Tensor> Step(Cancellation& cancellation) const;

 private:
  std::optional<TableModel> model_;
  std::vector<Tensor> inputs_;
  std::vector<std::string> output_names_;
};

}  // namespace runnel
