#include "ops/math/add.h"

#include "kernels/broadcast.h"
#include "kernels/reduce.h"
#include "runtime/registry.h"
#include "tensor/handles.h"

namespace runnel {
namespace {

void AddVariants(const void* left, const void* right, void* out, int64_t count, Repeat /*repeat*/) {
  for (int64_t i = 0; i < count; ++i) {
    const Variant& a = static_cast<const Variant*>(left)[i];
    const Variant& b = static_cast<const Variant*>(right)[i];
    Require(a != nullptr && b != nullptr, "cannot add a variant that holds nothing");
    static_cast<Variant*>(out)[i] = a->Plus(*b);
  }
}

BinaryLoop FindAddLoop(DType dtype) {
  return dtype == DType::kVariant ? &AddVariants : FindReducer(Reduction::kSum, dtype).combine;
}

void CheckAddable(const Tensor& a, const Tensor& b) {
  Require(a.dtype() == b.dtype() && a.shape() == b.shape(),
          "the tensors to add must have the same size and shape, and one dtype, but they are ", a, " and ",
          b);
}

class AddN : public Kernel {
 public:
  explicit AddN(const KernelSetup& setup) : add_(FindAddLoop(setup.output_types[0].dtype)) {
    Require(!setup.input_types.empty(), "there must be at least one input");
  }

  void Run(KernelContext& c) const override {
    if (c.num_inputs() == 1) {
      c.SetOutput(0, c.TakeInput(0));
      return;
    }
    const Tensor& first = c.input(0);
    // The sum may take over a buffer only if no later term is that same value.
    bool may_overwrite = true;
    for (int i = 1; i < c.num_inputs(); ++i) {
      CheckAddable(first, c.input(i));
      may_overwrite &= i < 2 || (c.input(i).raw() != first.raw() && c.input(i).raw() != c.input(1).raw());
    }
    Tensor& sum = may_overwrite ? c.AllocateInPlace(0, first.shape(), {0, 1}) : c.Allocate(0, first.shape());
    for (int i = 1; i < c.num_inputs(); ++i) {
      ApplyBinary(add_, kVectorElementNs, i == 1 ? first : sum, c.input(i), sum);
    }
  }

 private:
  BinaryLoop add_;
};

}  // namespace

Tensor AddTensors(const Tensor& a, const Tensor& b) {
  CheckAddable(a, b);
  Tensor sum(a.dtype(), a.shape());
  ApplyBinary(FindAddLoop(a.dtype()), kVectorElementNs, a, b, sum);
  return sum;
}

void AddSumOfListOps(OpRegistry& ops) {
  ops.Add<AddN>("elementwise AddN(inputs: N * T) -> (sum: T) where N: int, T: type");
  ops.Add<AddN>("AccumulateNV2(inputs: N * T) -> (sum: T) where N: int, T: type, shape: shape => {a}");
}

}  // namespace runnel
