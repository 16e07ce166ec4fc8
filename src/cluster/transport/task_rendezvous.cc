#include "cluster/transport/task_rendezvous.h"

namespace runnel {

void TaskRendezvous::Send(const TransferEdge& edge, FramePosition position, Tensor value) {
  Require(TaskOfDevice(edge.send_device) == task_, "task ", task_, " cannot send for '", edge.send_device,
          "'");
  ports_.mailbox->Put(RendezvousKey(edge, position), std::move(value));
}

void TaskRendezvous::Pace(const TransferEdge& edge, Cancellation& cancellation,
                          const std::function<void(Status status)>& done) {
  const auto subscriber = ports_.mailbox->SubscriberFor(TaskOfDevice(edge.recv_device));
  subscriber != nullptr ? subscriber->Pace(RendezvousKey(edge, {1, 0}), cancellation, done) : done({});
}

void TaskRendezvous::Receive(const TransferEdge& edge, FramePosition position, Cancellation& cancellation,
                             Received done) {
  std::string key = RendezvousKey(edge, position);
  const std::string_view sender = TaskOfDevice(edge.send_device);
  if (sender == task_) return ports_.mailbox->Take(key, 0, cancellation, std::move(done));
  const std::string* address = nullptr;
  const Status known = Capture([&] { address = &cluster_->AddressOf(sender); });
  if (!known.ok()) return done(known, {});
  // The step owns this object, and cannot end before `done` is called.
  ports_.inlets->Receive({Wanted::kTensor,
                          &edge,
                          address,
                          std::move(key),
                          {},
                          &cancellation,
                          std::move(done),
                          on_transfer ? &on_transfer : nullptr});
}

}  // namespace runnel
