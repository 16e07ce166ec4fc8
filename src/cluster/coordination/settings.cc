#include "cluster/coordination/settings.h"

namespace runnel::coordination {
namespace {

constexpr Duration kDefaultRegisterTimeout = std::chrono::hours(1);
constexpr Duration kDefaultHeartbeatTimeout = std::chrono::seconds(10);

TaskId ParseTask(const std::string& text) {
  const DeviceName name = InContext([&] { return DeviceName::Parse(text); }, "the coordination leader");
  if (!name.job) {
    throw InvalidArgument("the coordination leader '", text, "' has no job; write it as /job:JOB/task:N");
  }
  return {*name.job, name.task.value_or(0)};
}

std::string LeaderOf(const proto::ConfigProto::Experimental& config, const Cluster& cluster) {
  const std::string& given = config.coordination_config().service_leader();
  const std::string& text = given.empty() ? config.collective_group_leader() : given;
  const auto [job, index] = text.empty() ? TaskId(cluster.job, 0) : ParseTask(text);
  return TaskName(job, index);
}

std::map<TaskId, std::string> TasksOf(const proto::CoordinationServiceConfig& config,
                                      const Cluster& cluster) {
  int64_t count = config.coordinated_job_list().empty() ? std::ssize(cluster.addresses) : 0;
  for (const auto& job : config.coordinated_job_list()) {
    Require(job.num_tasks() >= 0, "coordinated_job_list gives the job '", job.name(), "' ", job.num_tasks(),
            " tasks; give it 0 or more");
    count += job.num_tasks();
  }
  Require(count <= kMaxTasks, "there are ", count, " tasks to coordinate; list at most ", kMaxTasks,
          " in coordinated_job_list");

  std::map<TaskId, std::string> tasks;
  if (config.coordinated_job_list().empty()) {
    for (const auto& [name, address] : cluster.addresses) tasks[ParseTask(name)] = address;
  }
  for (const auto& job : config.coordinated_job_list()) {
    Require(job.name().size() <= 256, "a job's name in coordinated_job_list has ", job.name().size(),
            " bytes; use at most 256");
    for (int index = 0; index < job.num_tasks(); ++index) {
      const auto found = cluster.addresses.find(TaskName(job.name(), index));
      tasks[{job.name(), index}] = found == cluster.addresses.end() ? "" : found->second;
    }
  }
  return tasks;
}

Duration OrDefault(int64_t milliseconds, Duration otherwise) {
  return milliseconds > 0 ? ToDuration(milliseconds) : otherwise;
}

}  // namespace

std::optional<Settings> Settings::From(const proto::ConfigProto& config, const Cluster& cluster) {
  const proto::CoordinationServiceConfig& given = config.experimental().coordination_config();
  const std::string& type =
      given.service_type().empty() ? config.experimental().coordination_service() : given.service_type();
  if (type.empty() || given.force_disable()) return std::nullopt;
  Require(type == "standalone", "there is no coordination service of the type '", type,
          "'; use 'standalone'");

  const std::string leader = LeaderOf(config.experimental(), cluster);
  Require(cluster.addresses.contains(leader), "the coordination leader ", leader,
          " is not in the cluster; set service_leader to one of its tasks");
  return Settings{
      .self = {cluster.job, cluster.index},
      .leader = leader,
      .leader_address = cluster.AddressOf(leader),
      .tasks = TasksOf(given, cluster),
      .recoverable_jobs = {given.recoverable_jobs().begin(), given.recoverable_jobs().end()},
      .register_timeout = OrDefault(given.cluster_register_timeout_in_ms(), kDefaultRegisterTimeout),
      .heartbeat_timeout = OrDefault(given.heartbeat_timeout_in_ms(), kDefaultHeartbeatTimeout),
      .shutdown_timeout = ToDuration(given.shutdown_barrier_timeout_in_ms()),
      .registers_together = given.cluster_register_with_barrier(),
      .allows_new_incarnation = given.allow_new_incarnation_to_reconnect(),
      .polls_for_errors = given.poll_for_error_from_service_at_startup(),
      .leaves_silently = given.agent_destruction_without_shutdown(),
  };
}

}  // namespace runnel::coordination
