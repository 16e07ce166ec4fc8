#include "cluster/client/cluster_status.h"

#include <thread>

#include "cluster/client/connection.h"
#include "cluster/transport/rpc_message.h"
#include "graph/device_name.h"
#include "proto/worker.pb.h"

namespace runnel {
namespace {

constexpr std::chrono::seconds kPatience(2);
constexpr std::chrono::seconds kWatchTime(1);

// Each report gets a status, or a failure, or neither if its task is stock's. Returns the first failure.
Status Describe(Connection& connection, std::vector<TaskReport>& reports) {
  Status failure;
  std::vector<std::future<grpc::ByteBuffer>> replies;
  replies.reserve(reports.size());
  for (const TaskReport& report : reports) {
    const bool asks = report.failure.empty();
    replies.push_back(asks ? connection.Start(report.address, Cat(kStatusService, "Describe"),
                                              EncodeMessage(proto::Empty()))
                           : std::future<grpc::ByteBuffer>());
  }
  for (size_t index = 0; index < reports.size(); ++index) {
    if (!replies[index].valid()) continue;
    TaskReport& report = reports[index];
    report.status.reset();
    const Status status = Capture([&] { report.status = Decoded<status::TaskStatus>(replies[index].get()); });
    if (status.ok() || status.code() == Code::kUnimplemented) continue;
    report.failure = ToStd(status.message());
    failure.Update(status);
  }
  return failure;
}

std::string NameOfStockTask(Connection& connection, const std::string& address) {
  grpc::ByteBuffer bytes =
      connection.Start(address, Cat(kWorkerService, "GetStatus"), EncodeMessage(proto::Empty())).get();
  const auto response = Decoded<proto::GetStatusResponse>(bytes);
  return response.device_attributes().empty()
             ? ""
             : std::string(TaskOfDevice(response.device_attributes(0).name()));
}

}  // namespace

std::vector<TaskReport> SurveyCluster(const std::string& target, Access access) {
  Connection connection(std::move(access), kPatience);
  const std::string address = AddressOfTarget(target);
  std::vector<TaskReport> reports{{.address = address}};
  const Status failure = Describe(connection, reports);
  if (failure.code() == Code::kPermissionDenied) throw Error(WithPrefix(failure, address));
  if (!failure.ok()) {
    throw Unavailable("nothing answers at ", address, ": ", reports[0].failure,
                      "; check that the task is running, and whether it wants TLS");
  }
  if (!reports[0].status)
    return {{InContext([&] { return NameOfStockTask(connection, address); }, address), address}};

  const status::TaskStatus entry = *reports[0].status;
  reports.clear();
  for (const auto& peer : entry.cluster()) {
    reports.push_back({peer.task(), peer.task() == entry.task() ? address : peer.address()});
  }
  Describe(connection, reports).IgnoreError();
  const std::vector<TaskReport> before = reports;
  std::this_thread::sleep_for(kWatchTime);
  Describe(connection, reports).IgnoreError();
  for (size_t index = 0; index < reports.size(); ++index) {
    const auto& first = before[index].status;
    const auto& second = reports[index].status;
    if (!first || !second || second->uptime_seconds() <= first->uptime_seconds()) continue;
    reports[index].steps_per_second = static_cast<double>(second->steps() - first->steps()) /
                                      (second->uptime_seconds() - first->uptime_seconds());
  }
  return reports;
}

}  // namespace runnel
