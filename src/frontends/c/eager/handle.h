#pragma once

#include <atomic>
#include <memory>

#include "frontends/c/values/boundary.h"
#include "tensor/tensor.h"
#include "tensorflow/c/eager/c_api_experimental.h"

// Counted, since an op keeps its inputs and gives back the very same pointers.
struct TFE_TensorHandle {
  const runnel::Tensor value;
  std::atomic<int> references = 1;
};

namespace runnel::c_api {

struct ReleaseHandle {
  void operator()(TFE_TensorHandle* handle) const { TFE_DeleteTensorHandle(handle); }
};
using HandleOwner = std::unique_ptr<TFE_TensorHandle, ReleaseHandle>;

HandleOwner Share(TFE_TensorHandle* handle);

// The full name of the one device. Throws unless `request`, which may be null or empty, can mean it.
const char* EagerDevice(const char* request = nullptr);

}  // namespace runnel::c_api
