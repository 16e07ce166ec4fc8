#include "formats/graph_bytes.h"
#include "frontends/c/run/devices.h"
#include "frontends/c/run/session_options.h"
#include "frontends/c/run/steps.h"

using namespace runnel;
using namespace runnel::c_api;

struct TF_DeprecatedSession {
  std::unique_ptr<ClientSession> session;
};

namespace {

ClientSession& SessionOf(TF_DeprecatedSession* session) { return *Need(session, "the session").session; }

StepRequest RequestByNames(const char** inputs, int num_inputs, const char** outputs, int num_outputs,
                           const char** targets, int num_targets) {
  return {Texts(inputs, num_inputs, "inputs", "a name"), Texts(outputs, num_outputs, "outputs", "a name"),
          Texts(targets, num_targets, "targets", "a name")};
}

}  // namespace

TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* options, TF_Status* status) {
  return Report(status, [&] { return new TF_DeprecatedSession{OpenSession(options)}; });
}

void TF_CloseDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status) {
  Report(status, [&] { SessionOf(session).Close(); });
}

void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status) {
  Report(status, [&] { delete session; });
}

void TF_ExtendGraph(TF_DeprecatedSession* session, const void* proto, size_t length, TF_Status* status) {
  Report(status, [&] { SessionOf(session).Extend(ParseGraph(Bytes(proto, length))); });
}

void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options, const char** inputs,
            TF_Tensor** input_values, int num_inputs, const char** outputs, TF_Tensor** output_values,
            int num_outputs, const char** targets, int num_targets, TF_Buffer* run_metadata,
            TF_Status* status) {
  Report(status, [&] {
    ClearOutputs(output_values, num_outputs);
    RunStep(SessionOf(session),
            RequestByNames(inputs, num_inputs, outputs, num_outputs, targets, num_targets), run_options,
            input_values, output_values, run_metadata);
  });
}

void TF_PRunSetup(TF_DeprecatedSession* session, const char** inputs, int num_inputs, const char** outputs,
                  int num_outputs, const char** targets, int num_targets, const char** handle,
                  TF_Status* status) {
  Report(status, [&] {
    BeginParts(SessionOf(session),
               RequestByNames(inputs, num_inputs, outputs, num_outputs, targets, num_targets), handle);
  });
}

void TF_PRun(TF_DeprecatedSession* session, const char* handle, const char** inputs, TF_Tensor** input_values,
             int num_inputs, const char** outputs, TF_Tensor** output_values, int num_outputs,
             const char** targets, int num_targets, TF_Status* status) {
  Report(status, [&] {
    ClearOutputs(output_values, num_outputs);
    RunPart(SessionOf(session), handle,
            RequestByNames(inputs, num_inputs, outputs, num_outputs, targets, num_targets), input_values,
            output_values);
  });
}

TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session, TF_Status* status) {
  return Report(status, [&] { return new TF_DeviceList{SessionOf(session).ListDevices()}; });
}
