#pragma once

#include <optional>
#include <string>

#include "base/file_access.h"
#include "base/timer.h"
#include "ops/data/pump.h"

namespace runnel::data {

// The file by which passes, TensorFlow's too, tell each other that a cache is being filled. Two that filled
// one at once might hold different elements, and both would then read those of the last.
class CacheLock {
 public:
  CacheLock(std::string prefix, FileAccess files) : prefix_(std::move(prefix)), files_(std::move(files)) {}
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

  // Returns whether the lock is held. If not, it wakes `pump` when it is time to try again. Throws
  // ALREADY_EXISTS once it is clear that another pass is filling the cache.
  bool TryToTake(Pump& pump);

 private:
  // Returns false if it exists.
  static bool Create(const std::string& path);

  std::string prefix_;
  FileAccess files_;
  // Empty until the lock is held.
  std::string path_;
  std::optional<Timer::Clock::time_point> deadline_;
  std::optional<Timer> retry_;
};

}  // namespace runnel::data
