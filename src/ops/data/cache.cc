// A dataset that keeps its first whole pass.
#include "ops/data/dataset.h"
#include "ops/data/family.h"

namespace runnel::data {
namespace {

struct MemoryCache {
  std::mutex mutex;
  // Null until some pass has ended.
  std::shared_ptr<const std::vector<Element>> elements;
};

class MemoryCacheFiller : public Iterator {
 public:
  MemoryCacheFiller(const Dataset& input, std::shared_ptr<MemoryCache> cache)
      : input_(input.Open()), cardinality_(input.cardinality), cache_(std::move(cache)) {}

 private:
  Pull Advance(Pump& pump, Element& out) override {
    const Pull pull = input_->Next(pump, out);
    if (!cache_ || pull == Pull::kPending) return pull;
    if (pull == Pull::kElement) {
      // A cache that lacks an element must never be served.
      std::shared_ptr<MemoryCache> cache = std::move(cache_);
      budget_.Add(out);
      elements_.push_back(out);
      cache_ = std::move(cache);
    }
    // A reader that knows the count may never ask for the end.
    if (pull == Pull::kEnd || std::ssize(elements_) == cardinality_) {
      const std::shared_ptr<MemoryCache> cache = std::move(cache_);
      const std::lock_guard lock(cache->mutex);
      if (!cache->elements) cache->elements = std::make_shared<std::vector<Element>>(std::move(elements_));
    }
    return pull;
  }

  IteratorPtr input_;
  int64_t cardinality_;
  std::shared_ptr<MemoryCache> cache_;
  std::vector<Element> elements_;
  BufferBudget budget_{"the cached dataset"};
};

Opener Cache(Dataset& dataset) {
  if (!dataset.Text(1, "filename").empty()) {
    throw Unimplemented("a dataset cannot be cached in a file; call cache() with no file name");
  }
  dataset.cardinality = dataset.Input()->cardinality;
  return [input = dataset.Input(), cache = std::make_shared<MemoryCache>()]() -> IteratorPtr {
    std::unique_lock lock(cache->mutex);
    if (cache->elements) return IterateOver(cache->elements);
    lock.unlock();
    return std::make_unique<MemoryCacheFiller>(*input, cache);
  };
}

}  // namespace

void AddCacheOps(OpRegistry& ops) {
  AddDataset<Cache>(ops, "CacheDataset(input_dataset: variant, filename: string)", {kTyped, kNamed});
  AddDataset<Cache>(ops, "CacheDatasetV2(input_dataset: variant, filename: string, cache: resource)",
                    {kTyped, kNamed});
}

}  // namespace runnel::data
