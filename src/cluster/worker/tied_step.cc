#include "cluster/worker/tied_step.h"

#include "cluster/profiler/profile.h"

namespace runnel {

void StartTiedStep(const Program& program, std::shared_ptr<Step> step, std::shared_ptr<Mailbox> mailbox,
                   std::vector<Tensor> arguments, ResultsCallback done, int depth) {
  const Cancellation::Token token =
      mailbox->closed().Subscribe([step](const Status& reason) { step->cancellation.Cancel(reason); });
  if (token == Cancellation::kAlreadyCancelled) return done(mailbox->closed().reason(), {});
  auto finish = [mailbox = std::move(mailbox), token, watcher = Profile::Watch(*step, "RunGraph"),
                 done = std::move(done)](const Status& status, std::vector<Tensor> results) {
    mailbox->closed().Unsubscribe(token);
    done(status, std::move(results));
    if (!status.ok()) mailbox->Close(status);
  };
  program.Start(std::move(step), std::move(arguments), std::move(finish), depth);
}

}  // namespace runnel
