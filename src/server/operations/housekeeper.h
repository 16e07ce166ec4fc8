#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace runnel {

// A task's chores, on a thread of their own: it has what is idle freed, and logs the steps that wait long.
class Housekeeper {
 public:
  // `expire` is called several times in each `idle_timeout`, and never if that is zero.
  Housekeeper(std::chrono::duration<double> idle_timeout, std::chrono::duration<double> long_wait,
              std::function<void()> expire);
  ~Housekeeper();

 private:
  void Work();
  void LogWaits() const;

  const std::chrono::duration<double> idle_timeout_;
  const std::chrono::duration<double> long_wait_;
  const std::function<void()> expire_;
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace runnel
