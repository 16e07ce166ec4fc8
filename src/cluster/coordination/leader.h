#pragma once

#include <condition_variable>
#include <thread>

#include "cluster/coordination/barriers.h"
#include "cluster/coordination/settings.h"
#include "cluster/rpc/service.h"
#include "cluster/transport/rpc_client.h"

namespace runnel::coordination {

inline constexpr size_t kMaxDeviceListBytes = 256 << 20;

// The leader's knowledge of its tasks, and the calls that wait for them. Thread-safe.
class Leader {
 public:
  // It takes over the incarnation of `predecessor`, which may be null, and the states of the tasks that stay.
  Leader(Settings settings, std::shared_ptr<RpcClient> client, Leader* predecessor);
  // Fails the calls that wait.
  ~Leader();

  const Settings& settings() const { return settings_; }

  // Each answers its call, now or later, or throws.
  void RegisterTask(const Call& call);
  void Heartbeat(const Call& call);
  void WaitForAllTasks(const Call& call);
  void ShutdownTask(const Call& call);
  void ResetTask(const Call& call);
  void ReportErrorToService(const Call& call);
  void PollForError(const Call& call);
  void GetTaskState(const Call& call);
  void GetAliveTasks(const Call& call);
  void Barrier(const Call& call);
  void CancelBarrier(const Call& call);

 private:
  struct Standing {
    proto::CoordinatedTaskState state = proto::TASKSTATE_DISCONNECTED;
    Status error;
    uint64_t incarnation = 0;
    bool recoverable = false;
    // Its last heartbeat, or when it connected or disconnected.
    Clock::time_point heard = Clock::time_point::min();
  };
  struct Task : Standing {
    proto::CoordinatedTask id;
    std::string name;
    std::string address;
    std::optional<proto::DeviceInfo> devices;
    // Where errors are polled for: the call that waits, and the error that any later one gets.
    Call poll;
    Status news;
  };

  // All of these but Watch need the lock.
  std::optional<int> Find(const proto::CoordinatedTask& id) const;
  int NumberOf(const proto::CoordinatedTask& id) const;
  bool HasLeft(const Task& task) const;
  Status FailureOf(int number) const;

  void Connect(int number, uint64_t incarnation);
  void RegisterTogether(int number, uint64_t incarnation, const Call& call);
  void Disconnect(int number);
  void SetError(int number, const Status& error);
  void LeaveBarriers(int number, const std::string& reason);
  // Sets the task's error, and tells the others of it if it is news.
  void Fail(int number, const Status& error, bool is_reported = false);
  void Propagate(const Status& error, const std::vector<int>& sources, bool is_reported);
  void FailEveryone(const Status& error);

  void Meet(Barriers& barriers, Barriers::Arrival arrival);
  const grpc::ByteBuffer& AllDevices();
  void AnswerRollCalls();
  void Watch();

  const Settings settings_;
  const std::shared_ptr<RpcClient> client_;
  const uint64_t incarnation_;

  std::mutex mutex_;
  std::map<TaskId, int> numbers_;
  std::vector<Task> tasks_;
  // The members' own barriers, and those of registration, devices and shutdown.
  Barriers barriers_;
  Barriers phases_;
  bool all_registered_ = false;
  size_t device_list_bytes_ = 0;
  std::optional<grpc::ByteBuffer> all_devices_;
  // The waiting calls of GetAliveTasks, by the tasks that they ask about and then by their caller.
  std::map<std::vector<int>, std::map<int, Call>> roll_calls_;

  std::condition_variable alarm_;
  Clock::time_point next_check_;
  bool stopped_ = false;
  std::thread watcher_;
};

}  // namespace runnel::coordination
