#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>

#include "tensor/tensor.h"

namespace runnel {

// Gives the large outputs of a step places in one block of memory, planned from their sizes and lifetimes in
// an earlier step. A tensor that does not fit the plan gets memory of its own, so a stale plan costs nothing
// but speed. One step uses it at a time; its tensors may be released on any thread, and at any time.
class Arena {
 public:
  // Stands for one output of one instruction.
  using Key = const void*;

  Arena();
  ~Arena();

  // Uninitialised, of a plain dtype.
  Tensor Allocate(Key key, DType dtype, const Shape& shape);
  void EndStep() {
    if (ledger_ != nullptr) Review();
  }

  size_t planned_bytes() const { return planned_bytes_; }

 private:
  class Ledger;

  struct Site {
    size_t offset = 0;
    size_t bytes = 0;  // Zero if it has no place.
    int64_t last_step = -1;
    // It lies in a loop, or has outlived a step.
    bool is_unfit = false;
  };

  void Review();

  absl::flat_hash_map<Key, Site> sites_;
  std::shared_ptr<Ledger> ledger_;
  int64_t step_ = 0;
  size_t planned_bytes_ = 0;
  // Hashes of the sites and sizes of a step.
  size_t last_pattern_ = 0;
  size_t planned_pattern_ = 0;
};

}  // namespace runnel
