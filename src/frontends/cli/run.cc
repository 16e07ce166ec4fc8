#include "frontends/cli/commands.h"
#include "frontends/cli/job.h"

namespace runnel {

void Run(const ModelArguments& arguments) {
  const Job job(arguments);
  const std::vector<Tensor> outputs = job.StepAndSaveTrace();
  job.Save(outputs);
  job.Print(outputs);
}

}  // namespace runnel
