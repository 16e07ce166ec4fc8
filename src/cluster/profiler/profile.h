#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/step.h"

namespace runnel {

// The steps and kernels that this process runs while someone profiles it. Thread-safe.
class Profile {
 public:
  static constexpr size_t kMostEvents = 1'000'000;

  // Throws ALREADY_EXISTS while another is being taken.
  static std::shared_ptr<Profile> Begin();
  // Returns a serialised XSpace, or nothing if no step ran.
  std::string End(const std::string& host);

  // If a profile is being taken and nothing else observes `step`, it records the step until the result, which
  // must outlive the step's kernels, is destroyed.
  static std::shared_ptr<StepObserver> Watch(Step& step, std::string_view kind);

 private:
  class Watcher;
  using Clock = StepObserver::Clock;
  struct Event {
    int64_t name;
    int64_t step;
    bool is_step;
    Clock::time_point start;
    Clock::time_point end;
  };

  void Add(std::string name, Event event);

  const Clock::time_point start_ = Clock::now();
  const std::chrono::nanoseconds start_since_1970_ = std::chrono::system_clock::now().time_since_epoch();
  std::atomic<int64_t> steps_{0};
  std::mutex mutex_;
  bool has_ended_ = false;
  size_t count_ = 0;
  std::map<std::string, int64_t> names_;
  std::map<int64_t, std::vector<Event>> threads_;
};

}  // namespace runnel
