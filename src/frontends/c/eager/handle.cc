#include "frontends/c/eager/handle.h"

#include "frontends/c/values/tensor.h"
#include "graph/device_name.h"
#include "runtime/device.h"

namespace runnel::c_api {

HandleOwner Share(TFE_TensorHandle* handle) {
  ++Need(handle, "the handle").references;
  return HandleOwner(handle);
}

const char* EagerDevice(const char* request) {
  static const auto* const name = new std::string(Device().name);
  const std::string_view wanted = TextOrEmpty(request);
  Require(wanted.empty() || wanted == *name ||
              DeviceName::Parse(Cat("/", wanted)).Agrees(DeviceName::Parse(*name)),
          "there is no device '", wanted, "'; eager ops run on ", *name);
  return name->c_str();
}

}  // namespace runnel::c_api

using namespace runnel;
using namespace runnel::c_api;

struct TFE_TensorDebugInfo {
  Shape shape;
};

namespace {

const Tensor& HeldBy(const TFE_TensorHandle* handle) { return Need(handle, "the handle").value; }

template <class T>
T IfHandle(const TFE_TensorHandle* handle, TF_Status* status, T answer, T otherwise) {
  return Report(
      status,
      [&] {
        HeldBy(handle);
        return answer;
      },
      otherwise);
}

}  // namespace

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status) {
  return Report(status, [&] { return new TFE_TensorHandle{CopyOf(tensor)}; });
}

TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* /*context*/, TF_Tensor* tensor,
                                                TF_Status* status) {
  return TFE_NewTensorHandle(tensor, status);
}

TF_Tensor* TFE_AllocateHostTensor(TFE_Context* /*context*/, TF_DataType type, const int64_t* dims,
                                  int num_dims, TF_Status* status) {
  return Report(status, [&] { return ForCaller(Tensor(ToDType(type), ToShape(dims, num_dims))).release(); });
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) {
  if (handle != nullptr && --handle->references == 0) delete handle;
}

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(status, [&] { return ForCaller(HeldBy(handle)).release(); });
}

TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) {
  return static_cast<TF_DataType>(handle != nullptr ? handle->value.dtype() : DType::kInvalid);
}

int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(
      status, [&] { return HeldBy(handle).rank(); }, -1);
}

int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(
      status, [&] { return HeldBy(handle).elements(); }, -1);
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status) {
  return Report(
      status, [&] { return HeldBy(handle).dim(axis); }, -1);
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return IfHandle<const char*>(handle, status, EagerDevice(), nullptr);
}

const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}

const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* handle, TF_Status* status) {
  return IfHandle<const char*>(handle, status, "CPU", nullptr);
}

int TFE_TensorHandleDeviceID(TFE_TensorHandle* handle, TF_Status* status) {
  return IfHandle(handle, status, 0, -1);
}

TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(status, [&] { return Share(handle).release(); });
}

TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* /*context*/,
                                               const char* device, TF_Status* status) {
  return Report(status, [&] {
    EagerDevice(device);
    return Share(handle).release();
  });
}

TFE_TensorDebugInfo* TFE_TensorHandleTensorDebugInfo(TFE_TensorHandle* handle, TF_Status* status) {
  return Report(status, [&] { return new TFE_TensorDebugInfo{HeldBy(handle).shape()}; });
}

void TFE_DeleteTensorDebugInfo(TFE_TensorDebugInfo* info) { delete info; }
int TFE_TensorDebugInfoOnDeviceNumDims(TFE_TensorDebugInfo* info) {
  return info != nullptr ? info->shape.rank() : -1;
}

int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo* info, int axis) {
  return Logged([&] { return Need(info, "the description").shape[axis]; }, -1);
}
