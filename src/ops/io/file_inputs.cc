// Inputs that a node reads from files by itself: a constant, and shuffled records.

#include <algorithm>
#include <mutex>
#include <random>

#include "base/hash.h"
#include "base/memory_limit.h"
#include "formats/record_file.h"
#include "formats/tensor_bytes.h"
#include "runtime/node_state.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

class ConstantInFile : public Kernel {
 public:
  explicit ConstantInFile(const KernelSetup& setup)
      : path_(setup.attrs.String("memory_region_name")), shape_(setup.attrs.ShapeValue("shape").ToShape()) {
    if (!IsPlain(setup.output_types[0].dtype)) ThrowUnsupportedDType(setup.output_types[0].dtype);
  }

  void Run(KernelContext& c) const override {
    const std::lock_guard lock(mutex_);
    if (!value_.has_value()) {
      Tensor read(c.output_dtype(0), shape_);
      OpenToRead(c.device().files.Check(path_))->ReadAt(0, read.byte_size(), read.mutable_raw());
      CheckBools(read);
      value_ = std::move(read);
    }
    c.SetOutput(0, value_);
  }

 private:
  std::string path_;
  Shape shape_;
  mutable std::mutex mutex_;
  mutable Tensor value_;
};

// Each epoch reads the files in a new order, and is used up before the next begins.
struct RecordShuffle : Resource {
  static constexpr std::string_view kKind = "record input";

  std::mutex mutex;
  std::optional<std::mt19937_64> random;
  std::vector<std::string> unread;
  std::unique_ptr<RecordFile> file;
  std::vector<std::string> buffer;
  MemoryCharge charge;
};

class RecordInput : public Kernel {
 public:
  explicit RecordInput(const KernelSetup& setup)
      : pattern_(setup.attrs.String("file_pattern")),
        seed_(setup.attrs.Int("file_random_seed")),
        buffered_(std::max<int64_t>(setup.attrs.Int("file_buffer_size"), 1)),
        batch_{setup.attrs.Int("batch_size")},
        compression_(static_cast<Compression>(setup.attrs.Choice("compression_type", {"", "ZLIB", "GZIP"}))),
        state_(setup, pattern_) {}

  void Run(KernelContext& c) const override {
    RecordShuffle& state = state_.In(c);
    const std::lock_guard lock(state.mutex);
    if (!state.random) state.random.emplace(seed_ != 0 ? seed_ : RandomId());
    for (std::string& record : c.Allocate(0, batch_).mutable_span<std::string>()) {
      Refill(state);
      if (state.buffer.empty()) BeginEpoch(state, c.device().files);
      std::swap(state.buffer[(*state.random)() % state.buffer.size()], state.buffer.back());
      record = std::move(state.buffer.back());
      state.buffer.pop_back();
      state.charge.Remove(record.size());
    }
  }

 private:
  void BeginEpoch(RecordShuffle& state, const FileAccess& files) const {
    state.unread = MatchingPaths(pattern_, files);
    for (std::string& path : state.unread) path = files.Check(path);
    std::ranges::sort(state.unread);
    std::ranges::shuffle(state.unread, *state.random);
    Refill(state);
    if (state.buffer.empty()) throw NotFound("Found no files at ", pattern_, " that hold a record");
  }

  void Refill(RecordShuffle& state) const {
    while (std::ssize(state.buffer) < buffered_ && (state.file != nullptr || !state.unread.empty())) {
      if (state.file == nullptr) {
        state.file = std::make_unique<RecordFile>(state.unread.back(), compression_);
        state.unread.pop_back();
      }
      if (std::optional<std::string> record = state.file->ReadTfRecord()) {
        state.charge.Add(record->size());
        state.buffer.push_back(std::move(*record));
      } else {
        state.file.reset();
      }
    }
  }

  std::string pattern_;
  uint64_t seed_;
  int64_t buffered_;
  Shape batch_;
  Compression compression_;
  NodeState<RecordShuffle> state_;
};

}  // namespace

void AddFileInputOps(OpRegistry& ops) {
  ops.Add<ConstantInFile>(
      "hides_state ImmutableConst() -> (tensor: dtype) where dtype: type, shape: shape, memory_region_name: "
      "string => {@shape}");
  ops.Add<RecordInput>(
      "stateful RecordInput() -> (records: string) where file_pattern: string, file_random_seed: int = 301, "
      "file_shuffle_shift_ratio: float = 0, file_buffer_size: int = 10000, file_parallelism: int = 16, "
      "batch_size: int = 32, compression_type: string = '' => {@batch_size}");
}

}  // namespace runnel
