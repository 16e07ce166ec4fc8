#include "frontends/c/eager/context.h"

#include "formats/graph_proto.h"
#include "frontends/c/graph/function.h"
#include "frontends/c/run/devices.h"
#include "session/threads.h"

using namespace runnel;
using namespace runnel::c_api;

struct TFE_ContextOptions {
  proto::ConfigProto config;
  TFE_ContextDevicePlacementPolicy policy = TFE_DEVICE_PLACEMENT_SILENT;
};

namespace {

EagerRuntime& RuntimeOf(TFE_Context* context) { return Need(context, "the context").runtime; }

}  // namespace

TFE_ContextOptions* TFE_NewContextOptions() { return new (std::nothrow) TFE_ContextOptions; }
void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }

void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* proto, size_t length,
                                 TF_Status* status) {
  Report(status, [&] {
    Need(options, "the options").config = Parse<proto::ConfigProto>(Bytes(proto, length), "ConfigProto");
  });
}

void TFE_ContextOptionsSetAsync(TFE_ContextOptions* /*options*/, unsigned char /*enable*/) {}

void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions* options,
                                                TFE_ContextDevicePlacementPolicy policy) {
  if (options != nullptr) options->policy = policy;
}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status) {
  return Report(status, [&] {
    const SessionConfig config = SessionConfigFromProto(Need(options, "the options").config);
    ConfigureThreads(config);
    return new TFE_Context{EagerRuntime(config), options->policy};
  });
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }

TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status) {
  return Report(status, [&] {
    RuntimeOf(context);
    return new TF_DeviceList{{DescribeLocalDevice()}};
  });
}

void TFE_ContextAsyncWait(TFE_Context* context, TF_Status* status) {
  Report(status, [&] { RuntimeOf(context); });
}

void TFE_ContextClearCaches(TFE_Context* context) {
  Logged([&] { RuntimeOf(context).ClearCaches(); });
}

void TFE_ContextStartStep(TFE_Context* context) {
  Logged([&] { RuntimeOf(context).StartStep(); });
}

void TFE_ContextEndStep(TFE_Context* context) {
  Logged([&] { RuntimeOf(context).EndStep(); });
}

void TFE_ContextSetThreadLocalDevicePlacementPolicy(TFE_Context* context,
                                                    TFE_ContextDevicePlacementPolicy policy) {
  Logged([&] {
    const std::lock_guard lock(Need(context, "the context").mutex);
    context->policies_of_threads[std::this_thread::get_id()] = policy;
  });
}

TFE_ContextDevicePlacementPolicy TFE_ContextGetDevicePlacementPolicy(TFE_Context* context) {
  return Logged([&] {
    const std::lock_guard lock(Need(context, "the context").mutex);
    const auto found = context->policies_of_threads.find(std::this_thread::get_id());
    return found != context->policies_of_threads.end() ? found->second : context->policy;
  });
}

void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function, TF_Status* status) {
  Report(status, [&] { RuntimeOf(context).AddFunction(SpecOf(function)); });
}

void TFE_ContextAddFunctionDef(TFE_Context* context, const char* proto, size_t length, TF_Status* status) {
  Report(status, [&] {
    auto message = Parse<proto::FunctionDef>(Bytes(proto, length), "FunctionDef");
    RuntimeOf(context).AddFunction(TakeFunction(message));
  });
}

void TFE_ContextRemoveFunction(TFE_Context* context, const char* name, TF_Status* status) {
  Report(status, [&] { RuntimeOf(context).RemoveFunction(Text(name, "the function's name")); });
}

unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name) {
  return Logged([&] { return RuntimeOf(context).HasFunction(Text(name, "the function's name")); });
}

void TFE_ContextGetFunctionDef(TFE_Context* context, const char* name, TF_Buffer* function_def,
                               TF_Status* status) {
  Report(status,
         [&] { Fill(function_def, RuntimeOf(context).DefinitionOf(Text(name, "the function's name"))); });
}
