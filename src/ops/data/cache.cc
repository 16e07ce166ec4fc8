// A dataset that keeps its first whole pass, in memory or in a checkpoint.
#include <absl/strings/str_format.h>

#include "base/files.h"
#include "base/hash.h"
#include "base/paths.h"
#include "formats/checkpoint_reader.h"
#include "formats/checkpoint_writer.h"
#include "ops/data/cache_lock.h"
#include "ops/data/dataset.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// A cache in the making. One that is dropped unfinished leaves nothing behind.
class Draft {
 public:
  virtual ~Draft() = default;
  // The input is pulled only once this returns true. Until then it arranges to wake `pump`.
  virtual bool Claim(Pump& /*pump*/) { return true; }
  virtual void Add(const Element& element) = 0;
  virtual void Finish() = 0;
};

class CacheFiller : public Iterator {
 public:
  CacheFiller(const Dataset& input, std::unique_ptr<Draft> draft)
      : input_(input.Open()), cardinality_(input.cardinality), draft_(std::move(draft)) {}

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (draft_ && !draft_->Claim(pump)) return Pull::kPending;
    const Pull pull = input_->Next(pump, out);
    if (!draft_ || pull == Pull::kPending) return pull;
    // If it fails it is dropped, since it would lack an element.
    std::unique_ptr<Draft> draft = std::move(draft_);
    if (pull == Pull::kElement) draft->Add(out);
    // A reader that knows the count may never ask for the end.
    if (pull == Pull::kEnd || ++count_ == cardinality_) {
      draft->Finish();
    } else {
      draft_ = std::move(draft);
    }
    return pull;
  }

  IteratorPtr input_;
  int64_t cardinality_;
  int64_t count_ = 0;
  std::unique_ptr<Draft> draft_;
};

struct MemoryCache {
  std::mutex mutex;
  // Null until some pass has ended.
  std::shared_ptr<const std::vector<Element>> elements;
};

class MemoryDraft : public Draft {
 public:
  explicit MemoryDraft(std::shared_ptr<MemoryCache> cache) : cache_(std::move(cache)) {}

  void Add(const Element& element) override {
    budget_.Add(element);
    elements_.push_back(element);
  }

  void Finish() override {
    const std::lock_guard lock(cache_->mutex);
    if (!cache_->elements) cache_->elements = std::make_shared<std::vector<Element>>(std::move(elements_));
  }

 private:
  std::shared_ptr<MemoryCache> cache_;
  std::vector<Element> elements_;
  BufferBudget budget_{"the cached dataset"};
};

struct FileCache {
  // TensorFlow's, so that each reads the other's caches.
  std::string Key(size_t element, size_t component) const {
    return absl::StrFormat("%7d_%*d", element, static_cast<int>(Cat(components - 1).size()), component);
  }

  std::string prefix;
  FileAccess files;
  size_t components;
};

// Writes shards into a folder of its own, so that memory stays bounded.
class FileDraft : public Draft {
 public:
  explicit FileDraft(FileCache cache)
      : cache_(std::move(cache)),
        folder_(cache_.files.Check(Cat(cache_.prefix, ".unfinished-", RandomId()))),
        lock_(cache_.prefix, cache_.files) {}

  ~FileDraft() override {
    if (!shards_.empty()) Capture([&] { RemoveShards(); }).IgnoreError();
  }

  // As in TensorFlow, an iterator that is never read takes no lock.
  bool Claim(Pump& pump) override { return lock_.TryToTake(pump); }

  void Add(const Element& element) override {
    constexpr size_t kShardBytes = 64 << 20;
    for (size_t index = 0; index < element.size(); ++index) {
      tensors_.push_back({cache_.Key(count_, index), std::nullopt, element[index]});
    }
    ++count_;
    bytes_ += ByteSize(element);
    if (bytes_ >= kShardBytes) WriteShard();
  }

  void Finish() override {
    if (shards_.empty()) return WriteCheckpoint(cache_.prefix, tensors_, cache_.files);
    if (!tensors_.empty()) WriteShard();
    MergeCheckpoints(shards_, cache_.prefix, {}, cache_.files);
  }

 private:
  void RemoveShards() const {
    FileSystem& system = FileSystemFor(folder_);
    for (const std::string& name : system.List(folder_)) system.RemoveFile(JoinPath(folder_, name));
    system.RemoveFolder(folder_);
  }

  void WriteShard() {
    shards_.push_back(Cat(folder_, "/", shards_.size()));
    WriteCheckpoint(shards_.back(), std::exchange(tensors_, {}), cache_.files);
    bytes_ = 0;
  }

  FileCache cache_;
  std::string folder_;
  CacheLock lock_;
  std::vector<std::string> shards_;
  std::vector<TensorToSave> tensors_;
  size_t count_ = 0;
  size_t bytes_ = 0;
};

class FileCacheIterator : public Iterator {
 public:
  explicit FileCacheIterator(FileCache cache)
      : cache_(std::move(cache)), reader_(cache_.prefix, cache_.files), tensors_(reader_.List().size()) {}

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    if (next_ * cache_.components >= tensors_) return Pull::kEnd;
    const size_t element = next_++;
    out.clear();
    while (out.size() < cache_.components) out.push_back(reader_.Read(cache_.Key(element, out.size())));
    return Pull::kElement;
  }

  FileCache cache_;
  CheckpointReader reader_;
  size_t tensors_;
  size_t next_ = 0;
};

Opener CacheInMemory(const DatasetPtr& input) {
  return [input, cache = std::make_shared<MemoryCache>()]() -> IteratorPtr {
    std::unique_lock lock(cache->mutex);
    if (cache->elements) return IterateOver(cache->elements);
    lock.unlock();
    return std::make_unique<CacheFiller>(*input, std::make_unique<MemoryDraft>(cache));
  };
}

Opener CacheInFile(const DatasetPtr& input, const FileCache& cache) {
  Require(cache.components > 0, "an element needs at least one component");
  return [input, cache]() -> IteratorPtr {
    if (FileExists(cache.files.Check(cache.prefix + ".index"))) {
      return std::make_unique<FileCacheIterator>(cache);
    }
    return std::make_unique<CacheFiller>(*input, std::make_unique<FileDraft>(cache));
  };
}

Opener Cache(Dataset& dataset) {
  const DatasetPtr input = dataset.Input();
  const std::string& prefix = dataset.Text(1, "filename");
  dataset.cardinality = input->cardinality;
  if (prefix.empty()) return CacheInMemory(input);
  return CacheInFile(input, {prefix, dataset.recipe.files, input->structure.types.size()});
}

}  // namespace

void AddCacheOps(OpRegistry& ops) {
  AddDataset<Cache>(ops, "CacheDataset(input_dataset: variant, filename: string)", {kTyped, kNamed});
  AddDataset<Cache>(ops, "CacheDatasetV2(input_dataset: variant, filename: string, cache: resource)",
                    {kTyped, kNamed});
}

}  // namespace runnel::data
