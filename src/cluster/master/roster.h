#pragma once

#include <functional>
#include <optional>
#include <set>

#include "cluster/master/worker_client.h"
#include "cluster/transport/cluster.h"

namespace runnel {

// The tasks that a session may use, and the devices of those that have joined it. A task joins when it is
// first needed, so one that is absent holds up only the graphs that name it. Not thread-safe.
class Roster {
 public:
  using Filters = google::protobuf::RepeatedPtrField<std::string>;

  // With filters, it holds the master's own task and those that match one. Each task that joins is sent
  // `session`, if there is one, with its own name filled in.
  Roster(std::shared_ptr<WorkerClient> workers, const Cluster& cluster, const Filters& filters,
         std::optional<proto::CreateWorkerSessionRequest> session = std::nullopt,
         bool shares_devices = false);

  // The master's own is first.
  std::vector<TaskAddress> tasks() const;
  const TaskAddress& Find(std::string_view task) const;
  // Best first: CPUs before other devices, and the master's own before the rest.
  std::vector<proto::DeviceAttributes> Devices() const;

  // Both wait until the tasks answer, or throw an Error that names them when `cancellation` fires or the
  // workers' start_timeout is over.
  void JoinAll(Cancellation& cancellation);
  // The tasks on which a request may fall, unless the master's own task can meet it.
  void JoinFor(const std::set<std::string>& device_requests, Cancellation& cancellation);

  // Uses the session on each of its tasks, to no effect and without waiting.
  void Remind() const;
  // Ends the session on each task, without waiting.
  void Leave();

 private:
  struct Member {
    TaskAddress task;
    DeviceName name;
    std::vector<proto::DeviceAttributes> devices;
    // A call that was cut short may still have made the session.
    bool may_have_session = false;
    bool has_joined = false;
  };

  void Join(const std::function<bool(const Member&)>& is_needed, Cancellation& cancellation);
  void AwaitDevices(std::vector<Member*> absent, Cancellation& cancellation);
  void TakeDevices(Member& member, grpc::ByteBuffer& reply) const;
  void CreateSessions(const std::vector<Member*>& members, Cancellation& cancellation);
  bool Passes(const DeviceName& name) const;

  const std::shared_ptr<WorkerClient> workers_;
  const std::optional<proto::CreateWorkerSessionRequest> session_;
  const bool shares_devices_;
  std::vector<DeviceName> filters_;
  std::vector<Member> members_;
};

}  // namespace runnel
