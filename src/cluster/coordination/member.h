#pragma once

#include <condition_variable>
#include <future>

#include "cluster/coordination/settings.h"
#include "cluster/transport/rpc_client.h"

namespace runnel::coordination {

// This task's standing with one leader, which all its memberships there share. While there are any, a thread
// of its own registers and sends heartbeats; after the last, it says goodbye. Thread-safe, and owned by a
// shared_ptr.
class Member : public std::enable_shared_from_this<Member> {
 public:
  using OnError = std::function<void(const Status&)>;

  struct Application {
    Settings settings;
    OnError on_error;
    // This task's devices, if it takes part in the exchange, and whether it wants the others'.
    std::optional<proto::DeviceInfo> devices;
    bool fetches_devices = false;
  };
  struct Membership {
    std::shared_ptr<void> handle;
    std::future<Status> registered;
  };

  Member(const Settings& settings, std::shared_ptr<RpcClient> client);

  // Registers, even if it has before, since the leader may have restarted.
  Membership Join(Application application);
  // Logs the error, and tells the memberships.
  void Report(const Status& error);
  // Waits for the thread. If memberships remain, it says no goodbye: the task has failed them.
  void Stop();

 private:
  struct Question;
  struct Applicant {
    Application application;
    std::promise<Status> registered;
  };
  using Lock = std::unique_lock<std::mutex>;

  // The thread, and its steps, which run without the lock.
  void Run();
  void Admit(Applicant& applicant);
  Status Register(const Settings& settings);
  void PollForError();
  void ExchangeDevices(const proto::DeviceInfo& devices, bool fetches);
  void SendHeartbeat();
  void SayGoodbye();

  // `on_answer` runs on the event loop.
  std::shared_ptr<Question> Send(const char* method, const google::protobuf::MessageLite& request,
                                 std::function<void(Question&)> on_answer = {});
  // Waits until `deadline`, or until the task stops. `response` may be null.
  Status Ask(const char* method, const google::protobuf::MessageLite& request,
             google::protobuf::MessageLite* response, Clock::time_point deadline);
  static void Drop(std::shared_ptr<Question>& question);

  const std::shared_ptr<RpcClient> client_;
  const std::string leader_;
  const std::string leader_address_;
  const uint64_t incarnation_;
  proto::CoordinatedTask task_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, OnError> memberships_;
  uint64_t joins_ = 0;
  std::vector<Applicant> applicants_;
  bool running_ = false;
  bool stopped_ = false;
  bool abandoned_ = false;

  // The thread's own. The settings are those of the last registration.
  Settings settings_;
  bool is_registered_ = false;
  bool is_cut_off_ = false;
  uint64_t leader_incarnation_ = 0;
  Duration pace_ = Duration::max();
  Clock::time_point last_heard_;
  Clock::time_point next_heartbeat_;
  std::shared_ptr<Question> poll_;
  std::shared_ptr<Question> exchange_;
};

}  // namespace runnel::coordination
