#include "cluster/eager/host.h"

#include "cluster/transport/rpc_message.h"

namespace runnel {
namespace {

class EagerRendezvous : public TaskRendezvous {
 public:
  using TaskRendezvous::TaskRendezvous;

  void Receive(const TransferEdge& edge, FramePosition position, Cancellation& cancellation,
               Received done) override {
    TaskRendezvous::Receive(edge, position, cancellation,
                            [&edge, done = std::move(done)](Status status, Tensor value) {
                              const std::string_view sender = TaskOfDevice(edge.send_device);
                              if (!status.ok() && sender != TaskOfDevice(edge.recv_device))
                                status = FromRemoteTarget(status, sender, Cat(kWorkerService, "RecvTensor"));
                              done(std::move(status), std::move(value));
                            });
  }
};

}  // namespace

std::shared_ptr<const ClusterView> EagerHost::view() const {
  const std::lock_guard lock(mutex_);
  return view_;
}

void EagerHost::SetView(std::shared_ptr<const ClusterView> view) {
  const std::lock_guard lock(mutex_);
  view_ = std::move(view);
}

std::shared_ptr<Rendezvous> EagerHost::MakeRendezvous(StepPorts ports) const {
  return std::make_shared<EagerRendezvous>(std::move(ports), view()->cluster);
}

Status FromRemoteTarget(const Status& status, std::string_view task, std::string_view method) {
  // The words must survive the limit on a message's length.
  constexpr size_t kMostKeptBytes = 2000;
  return {status.code(), Cat(status.message().substr(0, kMostKeptBytes),
                             "\nAdditional GRPC error information from remote target ", task,
                             " while calling ", method, ":")};
}

}  // namespace runnel
