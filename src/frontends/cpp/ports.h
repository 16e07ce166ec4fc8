#pragma once

#include "frontends/cpp/tensor_access.h"
#include "runnel/signature.h"
#include "session/model_interface.h"

namespace runnel::v1 {

// Between the API's named tensors and a step's ordered ones.

Signature SignatureOf(const ModelInterface& interface);
Signature SignatureOf(const ModelSignature& declared);

// Throws unless `value` has the declared dtype and shape.
void CheckInput(const TensorSpec& input, const runnel::Tensor& value);

// Makes sure that no output points into the caller's views. `may_lend` is false if the step's inputs could be
// read after it has ended.
class StepTensors {
 public:
  StepTensors(const ModelInterface& interface, bool may_lend);

  std::vector<runnel::Tensor> Order(const Tensors& inputs);
  Tensors Name(std::vector<runnel::Tensor> outputs) const;

 private:
  runnel::Tensor Feed(const Tensor& input);

  const ModelInterface& interface_;
  bool may_lend_;
  std::vector<std::span<const std::byte>> lent_;
};

}  // namespace runnel::v1
