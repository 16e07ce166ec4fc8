#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace runnel {

// A task's chores, on a thread of their own: it enforces timeouts, and logs the steps that wait long.
class Housekeeper {
 public:
  // Something to do several times in each `timeout`, and never if that is zero.
  struct Chore {
    std::chrono::duration<double> timeout;
    std::function<void(std::chrono::duration<double> timeout)> enforce;
  };

  Housekeeper(std::vector<Chore> chores, std::chrono::duration<double> long_wait);
  ~Housekeeper();

 private:
  void Work();
  void LogWaits() const;

  const std::vector<Chore> chores_;
  const std::chrono::duration<double> long_wait_;
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace runnel
