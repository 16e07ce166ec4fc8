#pragma once

#include <string>
#include <vector>

#include "backends/hexagon/destinations/table_destination.h"
#include "backends/hexagon/image.h"
#include "frontends/cli/commands.h"

namespace runnel {

// Reads and checks the `.gti` file of a command. Flags that only other models take are refused.
CheckedTables ReadTables(const ModelArguments& arguments);

// Its inputs, outputs, ops and sizes.
void PrintTables(const CheckedTables& checked, const Image& image);

// A `.gti` file on a device, with the arrays that the command line feeds it.
class TablesJob {
 public:
  TablesJob(const ModelArguments& arguments, bool logs_placement);

  // The outputs that were asked for, or else all.
  const std::vector<std::string>& output_names() const { return output_names_; }
  std::vector<Tensor> Step(Cancellation& cancellation) const;

 private:
  std::shared_ptr<OffloadedPart> part_;
  std::vector<Tensor> inputs_;
  std::vector<std::string> output_names_;
  std::vector<size_t> output_positions_;
};

}  // namespace runnel
