#include "frontends/c/values/boundary.h"
#include "tensorflow/c/c_api_experimental.h"

// Bindings look these up when they load, whether or not a program calls them.

using namespace runnel;
using namespace runnel::c_api;

namespace {

constexpr char kPlugins[] =
    "Runnel loads no plug-ins, so use only the ops in docs/reference/ops.md, on local files";
constexpr char kGenerators[] = "generate a binding's code with TensorFlow's own library";
constexpr char kPythonOnly[] = "it serves TensorFlow's Python package alone";

std::nullptr_t LeftOut(const char* function, const char* remedy, TF_Status* status) {
  Report(status, [&] { throw Unimplemented(function, " is not supported; ", remedy); });
  return nullptr;
}

}  // namespace

void TF_AddWhileInputHack(TF_Graph*, TF_Output, TF_Operation*, TF_Status* status) {
  LeftOut(__func__, kPythonOnly, status);
}
TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResultsNoSerialization(TF_Graph*, const TF_Buffer*,
                                                                           const TF_ImportGraphDefOptions*,
                                                                           TF_Status* status) {
  return LeftOut(__func__, kPythonOnly, status);
}
void TF_SetHandleShapeAndType(TF_Graph*, TF_Output, const void*, size_t, TF_Status* status) {
  LeftOut(__func__, kPythonOnly, status);
}
TF_Buffer* TF_GetHandleShapeAndType(TF_Graph*, TF_Output) { return TF_NewBuffer(); }
void TF_SetFullType(TF_Graph*, TF_Operation*, const TF_Buffer*) {}
void TF_SetRequireShapeInferenceFns(TF_Graph*, bool) {}

TF_Library* TF_LoadLibrary(const char*, TF_Status* status) { return LeftOut(__func__, kPlugins, status); }
TF_Library* TF_LoadPluggableDeviceLibrary(const char*, TF_Status* status) {
  return LeftOut(__func__, kPlugins, status);
}
void TF_RegisterFilesystemPlugin(const char*, TF_Status* status) { LeftOut(__func__, kPlugins, status); }
TF_Buffer TF_GetOpList(TF_Library*) { return {}; }
void TF_DeleteLibraryHandle(TF_Library*) {}
void TF_DeletePluggableDeviceLibraryHandle(TF_Library*) {}

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer*, TF_Status* status) {
  return LeftOut(__func__, kGenerators, status);
}
void TF_ApiDefMapPut(TF_ApiDefMap*, const char*, size_t, TF_Status* status) {
  LeftOut(__func__, kGenerators, status);
}
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap*, const char*, size_t, TF_Status* status) {
  return LeftOut(__func__, kGenerators, status);
}
void TF_DeleteApiDefMap(TF_ApiDefMap*) {}
TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status) {
  return LeftOut(__func__, "use TF_GetAllOpList", status);
}
TF_Buffer* TF_GetRegisteredKernelsForOp(const char*, TF_Status* status) {
  return LeftOut(__func__, "use TF_GetAllOpList", status);
}

void TF_InitMain(const char*, int*, char***) {}
void TF_EnableXLACompilation(TF_SessionOptions*, unsigned char) {}

void TFE_ContextSetServerDef(TFE_Context*, int, const void*, size_t, TF_Status* status) {
  LeftOut(__func__, "reach a cluster through a session with a target", status);
}
void TFE_ContextExportRunMetadata(TFE_Context*, TF_Buffer*, TF_Status* status) {
  LeftOut(__func__, "trace a session's step instead", status);
}
void TFE_ContextEnableRunMetadata(TFE_Context*) {}
void TFE_ContextDisableRunMetadata(TFE_Context*) {}
