#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "cluster/client/cluster_status.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/commands.h"
#include "frontends/cpp/options.h"
#include "serving/model/printable.h"
#include "serving/protocols/server_status.h"

namespace runnel {
namespace {

void ShowModels(const serving::wire::ServerStatus& server) {
  size_t width = std::string_view("model").size();
  for (const auto& row : server.rows()) width = std::max(width, serving::Printable(row.model()).size());
  fmt::print("{:{}}     version  state        requests  mean, ms  labels\n", "model", width);
  for (const auto& row : server.rows()) {
    fmt::print("{:{}}  ", serving::Printable(row.model()), width);
    if (!row.has_version()) {
      fmt::print("{:>10}\n", "none");
      continue;
    }
    const serving::wire::ModelVersionStatus& version = row.version();
    fmt::print("{:10}  {:9}  {:10}  {:8.3f}  {}\n", version.version(), version.State_Name(version.state()),
               row.requests(), 1e3 * row.mean_seconds(),
               serving::Printable(absl::StrJoin(row.labels(), ",")));
    if (!version.status().error_message().empty())
      fmt::print("  {}\n", serving::Printable(version.status().error_message()));
  }
  std::fflush(stdout);
  if (!server.is_ready()) throw Unavailable("the server is stopping, or a model has no version to serve");
}

void ShowTasks(const std::vector<TaskReport>& reports) {
  size_t task_width = 0;
  size_t address_width = 0;
  for (const TaskReport& report : reports) {
    task_width = std::max(task_width, report.task.size());
    address_width = std::max(address_width, report.address.size());
  }
  const auto print_row = [&](std::string_view task, std::string_view address, std::string_view rest) {
    fmt::print("{:{}}  {:{}}  {}\n", task, task_width, address, address_width, rest);
  };
  print_row("task", "address", "sessions  memory, MiB     steps  steps/s  up, s");
  std::string absent;
  for (const TaskReport& report : reports) {
    if (!report.status) {
      print_row(report.task, report.address,
                report.failure.empty() ? "up; it is not Runnel, and gives no figures" : "not answering");
      if (!report.failure.empty()) absent += Cat(absent.empty() ? "" : ", ", report.task);
      continue;
    }
    const status::TaskStatus& status = *report.status;
    print_row(
        report.task, report.address,
        fmt::format("{:8}  {:11.1f}  {:8}  {:7.1f}  {:5.0f}", status.sessions_size() + status.contexts_size(),
                    static_cast<double>(status.resident_bytes()) / (1 << 20), status.steps(),
                    report.steps_per_second, status.uptime_seconds()));
    for (const auto& session : status.sessions()) {
      fmt::print("  session {} of {}, graphs: {}\n", session.handle(), session.master_task(),
                 session.graphs());
    }
    for (const auto& context : status.contexts())
      fmt::print("  eager context {}, functions: {}, tensors: {}\n", context.id(), context.functions(),
                 context.tensors());
    for (const auto& wait : status.waits())
      fmt::print("  step {} has waited {:.0f} s for {}\n", wait.step_id(), wait.seconds(),
                 serving::Printable(wait.nodes()));
    for (const auto& path : status.paths()) {
      fmt::print("  {} by {}: {} bytes sent in {} frames, {} bytes received\n", absl::CHexEscape(path.task()),
                 path.name(), path.sent_bytes(), path.sent_frames(), path.received_bytes());
    }
  }
  std::fflush(stdout);
  if (!absent.empty()) throw Unavailable("no answer from ", absent, "; check that each task is running");
}

}  // namespace

void ShowStatus(const std::string& target, const v1::TlsFiles& tls) {
  // A model server need not ask its callers for certificates.
  const bool only_checks = tls.certificate.empty() && tls.key.empty() && !tls.authority.empty();
  const Access access =
      only_checks ? Access{TlsIdentity{.authority = ReadPem(tls.authority, "CERTIFICATE")}} : ReadAccess(tls);
  std::vector<TaskReport> reports;
  const Status status = Capture([&] { reports = SurveyCluster(target, access); });
  if (status.code() == Code::kUnimplemented) return ShowModels(serving::AskForModels(target, access));
  ThrowIfError(status);
  ShowTasks(reports);
}

}  // namespace runnel
