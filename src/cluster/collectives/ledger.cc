#include "cluster/collectives/ledger.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

namespace runnel {

void CollectiveLedger::Add(const std::shared_ptr<Entry>& entry) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() == entries_.capacity()) {
    std::erase_if(entries_, [](const auto& earlier) { return earlier.expired(); });
    entries_.reserve(2 * entries_.size());
  }
  entries_.push_back(entry);
}

std::vector<std::weak_ptr<CollectiveLedger::Entry>> CollectiveLedger::CopyEntries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

std::string CollectiveLedger::DescribeWait() const {
  for (const auto& weak : CopyEntries()) {
    const auto entry = weak.lock();
    if (std::string text = entry != nullptr ? entry->DescribeWait() : ""; !text.empty()) return text;
  }
  return "";
}

void CollectiveLedger::GiveUpAfter(std::chrono::duration<double> limit) const {
  for (const auto& weak : CopyEntries()) {
    if (const auto entry = weak.lock()) entry->GiveUpAfter(limit);
  }
}

bool CollectiveLedger::NoteFailure(const Status& status) {
  const std::lock_guard lock(mutex_);
  const bool is_first = failure_.ok();
  failure_.Update(status);
  return is_first;
}

Status CollectiveLedger::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::string CollectiveLedger::Begin(const std::string& keys, const std::string& device) {
  const std::lock_guard lock(mutex_);
  Uses& uses = uses_[keys];
  auto own = std::find_if(uses.begin(), uses.end(), [&](const auto& use) { return use.first == device; });
  if (own == uses.end()) own = uses.emplace(uses.end(), device, 0);
  return absl::StrCat(keys, "#", own->second++);
}

std::vector<std::string> CollectiveLedger::DevicesThatBegan(const std::string& instance) const {
  const std::pair<std::string, std::string> parts = absl::StrSplit(instance, '#');
  std::vector<std::string> devices;
  int64_t number = 0;
  const std::lock_guard lock(mutex_);
  const auto found = uses_.find(parts.first);
  if (found == uses_.end() || !absl::SimpleAtoi(parts.second, &number)) return devices;
  for (const auto& [device, count] : found->second) {
    if (count > number) devices.push_back(device);
  }
  return devices;
}

}  // namespace runnel
