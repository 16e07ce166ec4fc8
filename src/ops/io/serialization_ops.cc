#include "formats/tensor_bytes.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

void Serialize(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(SerializeStoredTensor(c.input(0)))); }

void Parse(KernelContext& c) {
  Require(c.input(0).rank() == 0, "Expected `serialized` to be a scalar, got shape: ", c.input(0).shape());
  Tensor value = ParseTensor(c.input(0).scalar<std::string>());
  Require(value.dtype() == c.output_dtype(0), "Type mismatch between parsed tensor (", value.dtype(),
          ") and dtype (", c.output_dtype(0), "); change out_type");
  c.SetOutput(0, std::move(value));
}

}  // namespace

void AddSerializationOps(OpRegistry& ops) {
  ops.Add("SerializeTensor(tensor: T) -> (serialized: string) where T: type => {}", Serialize);
  ops.Add("ParseTensor(serialized: string) -> (output: out_type) where out_type: type => {...}", Parse);
}

}  // namespace runnel
