#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "formats/data_options.h"
#include "runtime/resources.h"

namespace runnel::data {

// What all the iterators under one reader share. Thread-safe.
class Pipeline {
 public:
  explicit Pipeline(DataOptions options) : options_(options) {}

  const DataOptions& options() const { return options_; }

  // For the nodes in its functions, whose seeded ops so go on from epoch to epoch and start again with a new
  // reader. `copy` is that of the dataset's recipe.
  std::shared_ptr<Resources> NodeStates(uint64_t copy) {
    if (copy == 0) return of_originals_;
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Resources>& states = of_copies_[copy];
    if (!states) states = std::make_shared<Resources>();
    return states;
  }

 private:
  const DataOptions options_;
  const std::shared_ptr<Resources> of_originals_ = std::make_shared<Resources>();
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Resources>> of_copies_;
};

}  // namespace runnel::data
