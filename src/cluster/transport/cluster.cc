#include "cluster/transport/cluster.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "base/error.h"
#include "formats/byte_order_mark.h"
#include "proto/config.pb.h"

namespace runnel {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

const Value& Member(const Struct& object, const std::string& key) {
  const auto found = object.fields().find(key);
  return found == object.fields().end() ? Value::default_instance() : found->second;
}

int ParseIndex(const std::string& text) {
  int index = 0;
  Require(absl::SimpleAtoi(text, &index) && index >= 0, "'", text, "' is not a task index; count from 0");
  return index;
}

bool HasComment(std::string_view json) {
  bool is_quoted = false;
  for (size_t at = 0; at < json.size(); at += json[at] == '\\' ? 2 : 1) {
    is_quoted ^= json[at] == '"';
    if (!is_quoted && (json[at] == '#' || json[at] == '/')) return true;
  }
  return false;
}

Struct ParseJsonObject(std::string_view json) {
  // A variable that was filled from a file has the file's mark.
  if (json.starts_with(kUtf8Mark)) json.remove_prefix(kUtf8Mark.size());
  Require(ExplainByteOrderMark(json).empty(), ExplainByteOrderMark(json));
  Struct root;
  if (google::protobuf::util::JsonStringToMessage(std::string(json), &root).ok()) return root;
  Require(!HasComment(json), "it has a comment, which JSON does not allow; remove it");
  throw InvalidArgument(R"(it is not a JSON object; write {"cluster": {"worker": ["HOST:PORT"]}, )",
                        R"("task": {"type": "worker", "index": 0}})");
}

// One from a list of hosts may bring along the list's line end or mark, which no message would show.
std::string AddressIn(const Value& value) {
  absl::string_view address = value.string_value();
  absl::ConsumePrefix(&address, ToAbsl(kUtf8Mark));
  address = absl::StripAsciiWhitespace(address);
  Require(std::none_of(address.begin(), address.end(), absl::ascii_isspace), "the address '",
          absl::CEscape(address), "' holds a space or a line end; remove it");
  return std::string(address);
}

Cluster ParseTfConfig(const std::string& json) {
  const Struct root = ParseJsonObject(json);
  Cluster cluster;
  const Value& jobs = Member(root, "cluster");
  Require(jobs.has_struct_value() || jobs.kind_case() == Value::KIND_NOT_SET,
          R"("cluster" must be an object)");
  for (const auto& job : jobs.struct_value().fields()) {
    Require(job.second.has_list_value() || job.second.has_struct_value(), "job '", job.first,
            "' must be a list of addresses");
    int index = 0;
    for (const Value& address : job.second.list_value().values()) {
      cluster.AddTask(job.first, index++, AddressIn(address));
    }
    for (const auto& task : job.second.struct_value().fields()) {
      cluster.AddTask(job.first, ParseIndex(task.first), AddressIn(task.second));
    }
  }
  if (cluster.addresses.empty()) return cluster;
  const Struct& task = Member(root, "task").struct_value();
  const Value& index = Member(task, "index");
  cluster.job = Member(task, "type").string_value();
  Require(!cluster.job.empty(),
          R"(it does not say which task this is; add "task": {"type": JOB, "index": N})");
  cluster.index = ParseIndex(index.has_string_value() ? index.string_value() : Cat(index.number_value()));
  cluster.AddressOf(cluster.task());
  return cluster;
}

}  // namespace

bool IsAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  int port = 0;
  return colon != std::string::npos && colon > 0 && text.find('/') == std::string::npos &&
         absl::SimpleAtoi(text.substr(colon + 1), &port) && port >= 0 && port <= UINT16_MAX;
}

Cluster Cluster::FromTfConfig(const std::string& json) {
  return InContext([&] { return ParseTfConfig(json); }, "TF_CONFIG");
}

Cluster Cluster::FromFlags(const std::vector<std::string>& flags, std::string job, int index) {
  Cluster cluster{std::move(job), index, {}};
  std::map<std::string, int> sizes;
  for (const std::string& flag : flags) {
    std::string name;
    for (absl::string_view word : absl::StrSplit(flag, ',')) {
      word = absl::StripAsciiWhitespace(word);
      if (const size_t equals = word.find('='); equals != absl::string_view::npos) {
        name = std::string(word.substr(0, equals));
        word.remove_prefix(equals + 1);
      }
      Require(!name.empty(), "--cluster '", flag, "' names no job; write JOB=HOST:PORT,HOST:PORT");
      cluster.AddTask(name, sizes[name]++, std::string(word));
    }
  }
  if (cluster.job.empty() && sizes.size() == 1) cluster.job = sizes.begin()->first;
  Require(!cluster.job.empty(), "the cluster has several jobs; say which one this task is in with --job");
  cluster.AddressOf(cluster.task());
  return cluster;
}

Cluster Cluster::FromProto(const proto::ClusterDef& message, std::string job, int index) {
  Cluster cluster{std::move(job), index, {}};
  for (const proto::JobDef& entry : message.job()) {
    for (const auto& task : entry.tasks()) cluster.AddTask(entry.name(), task.key(), task.value());
  }
  return cluster;
}

void Cluster::AddTask(std::string_view job_name, int task_index, std::string address) {
  const auto is_name_part = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  Require(!job_name.empty() && std::all_of(job_name.begin(), job_name.end(), is_name_part), "'", job_name,
          "' is not a job name; use letters, digits and underscores");
  Require(IsAddress(address), "task ", task_index, " of job '", job_name, "' has the address '", address,
          "'; write HOST:PORT");
  addresses[TaskName(job_name, task_index)] = std::move(address);
}

const std::string& Cluster::AddressOf(std::string_view task_name) const {
  if (const auto found = addresses.find(task_name); found != addresses.end()) return found->second;
  std::vector<std::string_view> known;
  known.reserve(addresses.size());
  for (const auto& entry : addresses) known.push_back(entry.first);
  throw InvalidArgument("the cluster has no task ", task_name, "; ", SuggestNames(task_name, known));
}

}  // namespace runnel
