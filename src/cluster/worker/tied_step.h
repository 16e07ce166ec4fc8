#pragma once

#include <memory>
#include <vector>

#include "compiler/program.h"
#include "runtime/mailbox.h"

namespace runnel {

// Starts this task's part of a step. It stops when the step's mailbox closes, and closes it when it fails, so
// that the other tasks do not wait for tensors that will never come. `done` hears of a failure before they
// do.
void StartTiedStep(const Program& program, std::shared_ptr<Step> step, std::shared_ptr<Mailbox> mailbox,
                   std::vector<Tensor> arguments, ResultsCallback done, int depth = 0);

}  // namespace runnel
