#include "runtime/offloaded_part.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class Offloaded : public Kernel {
 public:
  explicit Offloaded(const KernelSetup& setup) {
    const auto slot = setup.device.session_resources->FindSlot(OffloadedPart::kContainer, setup.node_name, 0);
    part_ = slot != nullptr ? std::dynamic_pointer_cast<OffloadedPart>(slot->Get()) : nullptr;
    if (part_ == nullptr)
      throw FailedPrecondition("nothing was offloaded under its name; only Runnel itself makes this op");
    setup.device.session_resources->Forget(OffloadedPart::kContainer, setup.node_name);
  }

  void Run(KernelContext& c) const override {
    std::vector<Tensor> inputs(c.num_inputs());
    for (int index = 0; index < c.num_inputs(); ++index) inputs[index] = c.TakeInput(index);
    std::vector<Tensor> outputs = part_->Run(inputs, c.step().cancellation);
    for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, std::move(outputs.at(index)));
  }

 private:
  std::shared_ptr<OffloadedPart> part_;
};

}  // namespace

void AddOffloadedOps(OpRegistry& ops) {
  ops.Add<Offloaded>(
      "_RunnelOffloaded(inputs: Tin) -> (outputs: Tout) where Tin: list(type), Tout: list(type)");
}

}  // namespace runnel
