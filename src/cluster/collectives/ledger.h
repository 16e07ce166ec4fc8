#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"

namespace runnel {

// The collectives that one step has begun on this task. Thread-safe.
class CollectiveLedger {
 public:
  class Entry {
   public:
    virtual ~Entry() = default;
    // Empty once it has ended.
    virtual std::string DescribeWait() const = 0;
    // For one thread, which calls it several times in each `limit`.
    virtual void GiveUpAfter(std::chrono::duration<double> limit) = 0;
  };

  void Add(const std::shared_ptr<Entry>& entry);
  // That of the oldest entry that still waits.
  std::string DescribeWait() const;
  // Fails those that have no timeout of their own and have waited for `limit`.
  void GiveUpAfter(std::chrono::duration<double> limit) const;

  // The step's first failure here. It returns whether this is the one.
  bool NoteFailure(const Status& status);
  Status failure() const;

  // A function that is called twice uses its keys twice. This tells the uses apart, and records that the
  // device has begun the one whose name it returns.
  std::string Begin(const std::string& keys, const std::string& device);
  std::vector<std::string> DevicesThatBegan(const std::string& instance) const;

 private:
  using Uses = std::vector<std::pair<std::string, int64_t>>;

  std::vector<std::weak_ptr<Entry>> CopyEntries() const;

  mutable std::mutex mutex_;
  Status failure_;
  std::vector<std::weak_ptr<Entry>> entries_;
  // For each set of keys, how often each device has begun it.
  absl::flat_hash_map<std::string, Uses> uses_;
};

}  // namespace runnel
