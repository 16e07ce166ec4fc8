#pragma once

// What the Open Inference Protocol's two forms share. Bad input is INVALID_ARGUMENT.

#include <absl/functional/function_ref.h>

#include "proto/open_inference.pb.h"
#include "serving/versions/model_set.h"

namespace runnel::serving {

DType DTypeOfDatatype(std::string_view datatype);

// A version that is not a number is a label.
ModelChoice ChoiceOfNames(std::string name, std::string_view version);

// Row-major and little-endian. Each string follows its length, in four bytes.
Tensor TensorFromRaw(DType dtype, const Shape& shape, std::string_view raw);
void AppendRaw(std::string& raw, const Tensor& tensor);

// `read` gives the elements of the request's input of that index. The parameter "signature_name" chooses a
// signature.
Invocation BindInfer(Servable& servable, const oip::InferRequest& request,
                     absl::FunctionRef<Tensor(int index, DType dtype, const Shape& shape)> read);
// All but the elements.
oip::InferResponse DescribeOutputs(const Servable& servable, const Endpoint& endpoint,
                                   const oip::InferRequest& request, std::span<const Tensor> outputs);

oip::ServerMetadata DescribeOpenServer();
// Of its default signature.
oip::ModelMetadata DescribeOpenModel(const ModelSet& models, const ModelChoice& choice);

}  // namespace runnel::serving
