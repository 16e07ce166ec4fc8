#pragma once

#include <functional>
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

  // Where its statistics go, if anywhere.
  using Recorder = std::function<void(const std::string& tag, double value)>;
  void set_recorder(Recorder recorder) {
    const std::lock_guard lock(mutex_);
    recorder_ = std::move(recorder);
  }
  void Record(const std::string& tag, double value) {
    const std::lock_guard lock(mutex_);
    if (recorder_) recorder_(tag, value);
  }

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
  Recorder recorder_;
  std::map<uint64_t, std::shared_ptr<Resources>> of_copies_;
};

}  // namespace runnel::data
