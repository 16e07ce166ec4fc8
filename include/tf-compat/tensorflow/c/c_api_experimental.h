#ifndef TENSORFLOW_C_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_C_API_EXPERIMENTAL_H_

// The part of TensorFlow's header of this name that bindings use.

#include "tensorflow/c/eager/c_api.h"

// A ConfigProto. Runnel has no XLA and takes no GPU's memory, so only `num_cpu_devices` counts.
TF_CAPI_EXPORT TF_Buffer* TF_CreateConfig(unsigned char enable_xla, unsigned char gpu_memory_grows,
                                          unsigned int num_cpu_devices);
TF_CAPI_EXPORT TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace);
TF_CAPI_EXPORT int TF_OpIsStateful(const char* op, TF_Status* status);
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetValidateColocationConstraints(
    TF_ImportGraphDefOptions* options, unsigned char enable);

// ---- Left out: those with a status report TF_UNIMPLEMENTED, and the others do nothing

TF_CAPI_EXPORT void TF_InitMain(const char* usage, int* argc, char*** argv);
TF_CAPI_EXPORT void TF_EnableXLACompilation(TF_SessionOptions* options, unsigned char enable);
TF_CAPI_EXPORT TF_Library* TF_LoadPluggableDeviceLibrary(const char* path, TF_Status* status);
TF_CAPI_EXPORT void TF_DeletePluggableDeviceLibraryHandle(TF_Library* library);

#endif  // TENSORFLOW_C_C_API_EXPERIMENTAL_H_
