#pragma once

#include <memory>

#include "base/cancellable.h"
#include "cluster/collectives/schedules/schedule.h"
#include "runtime/collectives.h"

namespace runnel {

// How one member reaches the others. Callbacks come once, from any thread, and perhaps at once.
class Links {
 public:
  virtual ~Links() = default;
  // `taken` follows once the elements no longer depend on this member's step.
  virtual void Send(int peer, const std::string& key, Tensor elements, StatusCallback taken) = 0;
  // They are best received into `place`, which has their dtype and shape.
  virtual void Receive(int peer, const std::string& key, Tensor place, Rendezvous::Received done) = 0;
};

// Works on the call's tensors, and gives `done` the output when every lane has ended, or the first failure.
void RunSchedule(Schedule schedule, const CollectiveCall& call, std::shared_ptr<Links> links,
                 Rendezvous::Received done);

}  // namespace runnel
