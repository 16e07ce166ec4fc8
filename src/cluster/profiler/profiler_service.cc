#include "cluster/profiler/profiler_service.h"

#include <absl/strings/str_replace.h>

#include <optional>
#include <thread>

#include "base/files.h"
#include "cluster/profiler/profile.h"
#include "cluster/rpc/service.h"
#include "proto/profiler.pb.h"

namespace runnel {
namespace {

class ProfilerService {
 public:
  explicit ProfilerService(FileAccess files) : files_(std::move(files)) {}

  void Take(const Call& call) {
    constexpr uint64_t kLongestMs = 3'600'000;
    const auto request = TakeRequest<proto::ProfileRequest>(*call);
    const uint64_t duration =
        request.opts().duration_ms() > 0 ? request.opts().duration_ms() : request.duration_ms();
    Require(duration <= kLongestMs, "cannot profile for ", duration, " ms; give at most an hour");
    const std::chrono::nanoseconds start(std::min<uint64_t>(request.opts().start_timestamp_ns(), INT64_MAX));
    Wait(*call, request.session_id(),
         std::min<std::chrono::nanoseconds>(start - std::chrono::system_clock::now().time_since_epoch(),
                                            std::chrono::milliseconds(kLongestMs)));
    const std::shared_ptr<Profile> profile = Profile::Begin();
    Wait(*call, request.session_id(), std::chrono::milliseconds(duration));
    std::string space = profile->End(request.host_name());
    if (call->cancellation.cancelled()) throw Error(call->cancellation.reason());

    proto::ProfileResponse response;
    response.set_empty_trace(space.empty());
    const std::string path = Cat(request.repository_root(), "/", request.session_id(), "/",
                                 absl::StrReplaceAll(request.host_name(), {{":", "_"}}), ".xplane.pb");
    if (!space.empty() && !Capture([&] { WriteFileAtomically(PrepareToWrite(path, files_), space); }).ok()) {
      proto::ProfileToolData& data = *response.add_tool_data();
      data.set_name("xplane.pb");
      data.set_data(std::move(space));
    }
    call->Reply(EncodeMessage(response));
  }

  void Terminate(const Call& call) {
    const auto request = TakeRequest<proto::TerminateRequest>(*call);
    const std::lock_guard lock(mutex_);
    terminated_ = request.session_id();
    ReplyEmpty(*call);
  }

 private:
  void Wait(ServerCall& call, const std::string& session, std::chrono::nanoseconds time) {
    const auto end = std::chrono::steady_clock::now() + time;
    while (std::chrono::steady_clock::now() < end && !call.cancellation.cancelled()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      const std::lock_guard lock(mutex_);
      if (terminated_ == session) return terminated_.reset();
    }
  }

  const FileAccess files_;
  std::mutex mutex_;
  std::optional<std::string> terminated_;
};

}  // namespace

void AddProfilerMethods(RpcServer::Methods& methods, const FileAccess& files) {
  const auto service = std::make_shared<ProfilerService>(files);
  methods["/tensorflow.ProfilerService/Profile"] =
      MakeHandler(service, &ProfilerService::Take, Runs::kOnOwnThread);
  methods["/tensorflow.ProfilerService/Terminate"] =
      MakeHandler(service, &ProfilerService::Terminate, Runs::kOnLoop);
}

}  // namespace runnel
