#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

namespace runnel {

struct PathTraffic {
  std::atomic<uint64_t> sent_bytes{0};
  std::atomic<uint64_t> received_bytes{0};
  std::atomic<uint64_t> sent_frames{0};
};

// The path of RecvTensor and RecvBuf.
inline constexpr std::string_view kStockPath = "stock calls";

// What has passed between this task and each other one since it started. Thread-safe.
class Traffic {
 public:
  // By task and path.
  using Paths = std::map<std::pair<std::string, std::string>, std::shared_ptr<PathTraffic>>;

  std::shared_ptr<PathTraffic> Of(std::string_view task, std::string_view path) {
    const std::lock_guard lock(mutex_);
    // Requests name their own tasks, and so must not be able to grow the table for ever.
    Paths::key_type key(task.substr(0, kMostNameBytes), path);
    if (paths_.size() >= kMostPaths && !paths_.contains(key)) key.first = "others";
    std::shared_ptr<PathTraffic>& entry = paths_[key];
    if (entry == nullptr) entry = std::make_shared<PathTraffic>();
    return entry;
  }

  Paths List() const {
    const std::lock_guard lock(mutex_);
    return paths_;
  }

 private:
  static constexpr size_t kMostPaths = 1 << 14;
  static constexpr size_t kMostNameBytes = 256;

  mutable std::mutex mutex_;
  Paths paths_;
};

}  // namespace runnel
