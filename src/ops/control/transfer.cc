// The two ends of an edge between partitions.
#include "runtime/registry.h"

namespace runnel {
namespace {

TransferEdge ReadEdge(const Attrs& attrs) {
  return {attrs.String("send_device"), static_cast<uint64_t>(attrs.Int("send_device_incarnation")),
          attrs.String("recv_device"), attrs.String("tensor_name")};
}

Rendezvous& RendezvousOf(const KernelContext& c) {
  if (!c.step().rendezvous) throw FailedPrecondition("this is one partition of a graph; run it in a cluster");
  return *c.step().rendezvous;
}

class Send : public AsyncKernel {
 public:
  explicit Send(const KernelSetup& setup) : edge_(ReadEdge(setup.attrs)) {}

  void Start(KernelContext& c, Done done) const override {
    // The receiver may come for it much later, and must not see a ref variable's later values.
    Tensor value = c.input(0).is_volatile() ? c.input(0).Clone() : c.TakeInput(0);
    RendezvousOf(c).Send(edge_, c.position(), std::move(value));
    c.position().frame_id == 0 ? done({}) : RendezvousOf(c).Pace(edge_, c.step().cancellation, done);
  }

 private:
  TransferEdge edge_;
};

class Receive : public AsyncKernel {
 public:
  explicit Receive(const KernelSetup& setup) : edge_(ReadEdge(setup.attrs)) {}

  void Start(KernelContext& c, Done done) const override {
    RendezvousOf(c).Receive(
        edge_, c.position(), c.step().cancellation,
        [&c, done = std::move(done)](Status status, Tensor value) {
          if (status.ok() && value.has_value() && value.dtype() != c.output_dtype(0)) {
            status = Internal("it expects ", c.output_dtype(0), " but was sent ", value).status();
          }
          if (status.ok()) c.SetOutput(0, std::move(value));
          done(std::move(status));
        });
  }

 private:
  TransferEdge edge_;
};

}  // namespace

void AddTransferOps(OpRegistry& ops) {
  constexpr std::string_view kEdge =
      "tensor_name: string, send_device: string, send_device_incarnation: int, recv_device: string, "
      "client_terminated: bool = false";
  for (const char* prefix : {"stateful _", "stateful _Host", "stateful "}) {
    ops.Add<Send>(Cat(prefix, "Send(tensor: T) -> () where T: type, ", kEdge));
    ops.Add<Receive>(
        Cat(prefix, "Recv() -> (tensor: tensor_type) where tensor_type: type, ", kEdge, " => {...}"));
  }
}

}  // namespace runnel
