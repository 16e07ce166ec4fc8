#ifndef TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_

// The part of TensorFlow's header of this name that bindings use.

#include "tensorflow/c/eager/c_api.h"

// Makes it a new op of the same context. `device` may be null.
TF_CAPI_EXPORT void TFE_OpReset(TFE_Op* op, const char* op_or_function, const char* device,
                                TF_Status* status);
TF_CAPI_EXPORT void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name, const void* proto,
                                            size_t length, TF_Status* status);
TF_CAPI_EXPORT const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT int TFE_TensorHandleDeviceID(TFE_TensorHandle* handle, TF_Status* status);
TF_CAPI_EXPORT TF_Tensor* TFE_AllocateHostTensor(TFE_Context* context, TF_DataType type, const int64_t* dims,
                                                 int num_dims, TF_Status* status);
TF_CAPI_EXPORT TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* context, TF_Tensor* tensor,
                                                               TF_Status* status);
// There is never anything to wait for.
TF_CAPI_EXPORT void TFE_ContextAsyncWait(TFE_Context* context, TF_Status* status);
TF_CAPI_EXPORT void TFE_ContextGetFunctionDef(TFE_Context* context, const char* name, TF_Buffer* function_def,
                                              TF_Status* status);

#endif  // TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
