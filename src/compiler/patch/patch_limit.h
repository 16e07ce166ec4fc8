#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <mutex>
#include <string>

namespace runnel {

// While one lives, the process accepts only so many more patches, of passes and fusions and in all graphs
// together. Bisecting on that number finds the patch that makes a result wrong.
class PatchLimit {
 public:
  explicit PatchLimit(int64_t patches);
  PatchLimit(const PatchLimit&) = delete;
  PatchLimit& operator=(const PatchLimit&) = delete;
  ~PatchLimit();

  // A line that names the rule and the node of the last patch, or nothing if the limit has not been reached.
  std::string Report() const;

  // Whether one more patch is allowed, which then counts.
  static bool Allows(absl::FunctionRef<std::string()> describe);

 private:
  const int64_t most_;
  mutable std::mutex mutex_;
  int64_t accepted_ = 0;
  std::string last_;
};

}  // namespace runnel
