#include <cstdio>

#include "compiler/patch/patch_limit.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/job.h"

namespace runnel {

void Run(const ModelArguments& arguments, bool as_json) {
  const PatchLimit limit(arguments.stop_after);
  const Job job(arguments);
  const std::vector<Tensor> outputs = job.StepAndSaveTrace();
  std::fputs(limit.Report().c_str(), stderr);
  job.Save(outputs);
  job.Print(outputs, as_json);
}

}  // namespace runnel
