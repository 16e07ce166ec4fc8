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
  // What it was given so far, if a checkpoint can hold that. Otherwise a restored pass fills no cache.
  virtual std::optional<std::vector<Element>> Held() const = 0;
};

class CacheFiller : public Iterator {
 public:
  CacheFiller(const Dataset& input, std::unique_ptr<Draft> draft)
      : input_(input.Open()), cardinality_(input.cardinality), draft_(std::move(draft)) {}

  void Transfer(State& state) override {
    std::optional<std::vector<Element>> held =
        draft_ && !state.is_restoring() ? draft_->Held() : std::nullopt;
    state.Of("cache in the making").Keep(count_, held).Input(input_);
    if (!state.is_restoring()) return;
    if (!held) return draft_.reset();
    for (const Element& element : *held) draft_->Add(element);
  }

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

// Where the elements are kept. Thread-safe.
class CacheStore {
 public:
  virtual ~CacheStore() = default;
  virtual bool IsFull() = 0;
  virtual IteratorPtr OpenReader() = 0;
  virtual std::unique_ptr<Draft> NewDraft() = 0;
  // What a checkpoint must hold for a reader to go on in another process.
  virtual void Transfer(State& /*state*/) {}
};

class CacheIterator : public Iterator {
 public:
  CacheIterator(DatasetPtr input, std::shared_ptr<CacheStore> store)
      : input_(std::move(input)), store_(std::move(store)), is_reading_(store_->IsFull()), inner_(Open()) {}

  // The cache may have been filled or lost since the checkpoint.
  void Transfer(State& state) override {
    const bool was_reading = is_reading_;
    state.Of("cache").Keep(is_reading_);
    if (is_reading_) store_->Transfer(state);
    if (is_reading_ != was_reading) inner_ = Open();
    state.Input(inner_);
  }

 private:
  IteratorPtr Open() const {
    return is_reading_ ? store_->OpenReader() : std::make_unique<CacheFiller>(*input_, store_->NewDraft());
  }

  Pull Advance(Pump& pump, Element& out) override { return inner_->Next(pump, out); }

  DatasetPtr input_;
  std::shared_ptr<CacheStore> store_;
  bool is_reading_;
  IteratorPtr inner_;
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

  std::optional<std::vector<Element>> Held() const override { return elements_; }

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

  std::optional<std::vector<Element>> Held() const override {
    return count_ == 0 ? std::optional(std::vector<Element>()) : std::nullopt;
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

  void Transfer(State& state) override { state.Of("file cache").Keep(next_); }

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

class MemoryStore : public CacheStore {
 public:
  bool IsFull() override { return elements() != nullptr; }
  IteratorPtr OpenReader() override { return IterateOver(elements()); }
  std::unique_ptr<Draft> NewDraft() override { return std::make_unique<MemoryDraft>(cache_); }

  void Transfer(State& state) override {
    std::vector<Element> all = state.is_restoring() ? std::vector<Element>() : *elements();
    state.Keep(all);
    const std::lock_guard lock(cache_->mutex);
    if (state.is_restoring()) cache_->elements = std::make_shared<std::vector<Element>>(std::move(all));
  }

 private:
  std::shared_ptr<const std::vector<Element>> elements() const {
    const std::lock_guard lock(cache_->mutex);
    return cache_->elements;
  }

  std::shared_ptr<MemoryCache> cache_ = std::make_shared<MemoryCache>();
};

class FileStore : public CacheStore {
 public:
  explicit FileStore(FileCache cache) : cache_(std::move(cache)) {}

  bool IsFull() override { return FileExists(cache_.files.Check(cache_.prefix + ".index")); }
  IteratorPtr OpenReader() override { return std::make_unique<FileCacheIterator>(cache_); }
  std::unique_ptr<Draft> NewDraft() override { return std::make_unique<FileDraft>(cache_); }

 private:
  FileCache cache_;
};

Opener Cache(Dataset& dataset) {
  const DatasetPtr input = dataset.Input();
  const std::string& prefix = dataset.Text(1, "filename");
  PassThrough(dataset);
  if (prefix.empty()) return Opens<CacheIterator>(input, std::make_shared<MemoryStore>());
  const size_t components = input->structure.types.size();
  Require(components > 0, "an element needs at least one component");
  return Opens<CacheIterator>(
      input, std::make_shared<FileStore>(FileCache{prefix, dataset.recipe.files, components}));
}

}  // namespace

void AddCacheOps(OpRegistry& ops) {
  AddDataset<Cache>(ops, "CacheDataset(input_dataset: variant, filename: string)", {kTyped, kNamed});
  AddDataset<Cache>(ops, "CacheDatasetV2(input_dataset: variant, filename: string, cache: resource)",
                    {kTyped, kNamed});
}

}  // namespace runnel::data
