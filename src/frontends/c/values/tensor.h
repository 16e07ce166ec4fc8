#pragma once

#include <memory>

#include "frontends/c/values/boundary.h"
#include "tensor/tensor.h"

struct TF_Tensor {
  runnel::DType dtype = runnel::DType::kInvalid;
  runnel::Shape shape;
  void* data = nullptr;
  size_t bytes = 0;
  // Keeps `data` alive.
  std::shared_ptr<void> owner;
  bool is_callers_memory = false;
  // Resources and variants have no bytes to show, but can be fed again.
  runnel::Tensor opaque;
};

namespace runnel::c_api {

DType ToDType(TF_DataType type);
Shape ToShape(const int64_t* dims, int num_dims);

// The first shares the elements if it can, and the caller may change them once nothing uses the result.
Tensor ViewOf(const TF_Tensor* tensor);
Tensor CopyOf(const TF_Tensor* tensor);

// The caller may write to the result, so it gets the elements themselves only if nothing else sees them.
std::unique_ptr<TF_Tensor> ForCaller(Tensor value);

// Deletes all that it made if one fails.
void GiveTensors(std::vector<Tensor> values, std::span<TF_Tensor*> results);

}  // namespace runnel::c_api
