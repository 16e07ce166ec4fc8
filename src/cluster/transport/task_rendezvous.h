#pragma once

#include <memory>

#include "cluster/transport/cluster.h"
#include "cluster/transport/inlets.h"
#include "runtime/mailbox.h"
#include "runtime/rendezvous.h"

namespace runnel {

// What one step has on a task for trading tensors with the others.
struct StepPorts {
  std::shared_ptr<Mailbox> mailbox;
  std::shared_ptr<Inlets> inlets;
};

// One step's rendezvous on one task. What it sends goes to the mailbox, and what other tasks send it comes
// through the inlets.
class TaskRendezvous : public Rendezvous {
 public:
  TaskRendezvous(StepPorts ports, std::shared_ptr<const Cluster> cluster)
      : ports_(std::move(ports)), cluster_(std::move(cluster)), task_(cluster_->task()) {}

  void Send(const TransferEdge& edge, FramePosition position, Tensor value) override;
  void Pace(const TransferEdge& edge, Cancellation& cancellation,
            const std::function<void(Status status)>& done) override;
  void Receive(const TransferEdge& edge, FramePosition position, Cancellation& cancellation,
               Received done) override;

  // May be set before the step starts.
  std::function<void(const TransferRecord& record)> on_transfer;

 private:
  const StepPorts ports_;
  const std::shared_ptr<const Cluster> cluster_;
  const std::string task_;
};

}  // namespace runnel
