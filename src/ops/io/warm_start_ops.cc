// Ops that start a model from a checkpoint whose vocabulary was another.
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "base/memory_limit.h"
#include "formats/checkpoint_reader.h"
#include "formats/record_file.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Calls visit(word, its number) for the first `count` lines, or with -1 for all. Returns how many it read.
template <class Visit>
int64_t ForEachWord(const KernelContext& c, int input, int64_t count, const Visit& visit) {
  const std::string& path = WithRank(c.input(input), 0, "a vocabulary's file name").scalar<std::string>();
  RecordFile file(c.device().files.Check(path), Compression::kNone);
  int64_t number = 0;
  for (; number != count; ++number) {
    std::optional<std::string> word = file.ReadLineWithInnerReturns();
    if (!word) break;
    Require(!word->empty(), "line ", number + 1, " of '", path, "' is empty (Invalid content); remove it");
    InContext([&] { visit(*std::move(word), number); }, "line ", number + 1, " of '", path, "'");
  }
  Require(number >= count, "Invalid vocab_size: '", path, "' has only ", number, " of ", count, " lines");
  return number;
}

class GenerateVocabRemapping : public Kernel {
 public:
  explicit GenerateVocabRemapping(const KernelSetup& setup)
      : offset_(setup.attrs.Int("new_vocab_offset")),
        count_(setup.attrs.Int("num_new_vocab")),
        old_size_(setup.attrs.Int("old_vocab_size")) {
    Require(offset_ >= 0 && count_ >= 0 && offset_ <= INT64_MAX - count_ && old_size_ >= -1,
            "new_vocab_offset and num_new_vocab must be at least 0, and old_vocab_size at least -1");
  }

  void Run(KernelContext& c) const override {
    absl::flat_hash_map<std::string, int64_t> old_ids;
    MemoryCharge charge;
    ForEachWord(c, 1, old_size_, [&](std::string&& word, int64_t id) {
      charge.Add(2 * sizeof(std::string) + word.size());
      if (!old_ids.try_emplace(std::move(word), id).second)
        throw FailedPrecondition("the word is there twice; remove one");
    });
    int64_t* ids = c.Allocate(0, {count_}).mutable_data<int64_t>();
    ForEachWord(c, 0, offset_ + count_, [&](const std::string& word, int64_t id) {
      if (id < offset_) return;
      const auto found = old_ids.find(word);
      ids[id - offset_] = found != old_ids.end() ? found->second : -1;
    });
    c.SetOutput(1, Tensor::Scalar(static_cast<int32_t>(count_ - std::count(ids, ids + count_, -1))));
  }

 private:
  int64_t offset_;
  int64_t count_;
  int64_t old_size_;
};

class LoadAndRemapMatrix : public Kernel {
 public:
  explicit LoadAndRemapMatrix(const KernelSetup& setup)
      : shape_{setup.attrs.Int("num_rows"), setup.attrs.Int("num_cols")},
        most_rows_(setup.attrs.Int("max_rows_in_memory")) {}

  void Run(KernelContext& c) const override {
    Require(c.input(2).rank() == 1, "The `row_remapping` tensor must be 1-D, but has shape ",
            c.input(2).shape());
    const std::span<const int64_t> rows = c.input(2).span<int64_t>();
    Require(std::ssize(rows) == shape_[0], "Size of row_remapping is ", rows.size(),
            " instead of being equal to num_rows=", shape_[0]);
    float* out = c.Allocate(0, shape_).mutable_data<float>();
    std::vector<int64_t> columns = c.input(3).ToInts();
    const bool remaps_columns = !columns.empty();
    if (!remaps_columns) {
      columns.resize(shape_[1]);
      std::iota(columns.begin(), columns.end(), 0);
    }
    Require(std::ssize(columns) == shape_[1], "Provided col_remapping, but its size is ", columns.size(),
            " instead of being equal to num_cols=", shape_[1]);

    const CheckpointReader reader(c.input(0).scalar<std::string>(), c.device().files);
    const std::string& name = c.input(1).scalar<std::string>();
    const Shape old_shape = ShapeOfMatrix(reader, name);
    Require(remaps_columns || old_shape[1] == shape_[1], "Tensor ", name, " has shape ", old_shape,
            ", whose columns are not num_cols=", shape_[1], "; give a col_remapping");
    const std::vector<int64_t> order = Sources(rows, old_shape[0], "row");
    Sources(columns, old_shape[1], "column");
    for (auto next = order.begin(); next != order.end();) {
      const int64_t first = rows[*next];
      const int64_t length =
          std::min(rows[order.back()] - first + 1, most_rows_ > 0 ? most_rows_ : INT64_MAX);
      const Tensor block = reader.Read(name, TensorSlice{old_shape, {{first, length}, {}}});
      for (; next != order.end() && rows[*next] < first + length; ++next) {
        const float* old_row = block.data<float>() + (rows[*next] - first) * old_shape[1];
        for (int64_t column = 0; column < shape_[1]; ++column) {
          if (columns[column] >= 0) out[*next * shape_[1] + column] = old_row[columns[column]];
        }
      }
    }
    FillMissing(rows, columns, c.input(4).span<float>(), out);
  }

 private:
  static Shape ShapeOfMatrix(const CheckpointReader& reader, const std::string& name) {
    const std::vector<CheckpointTensor> tensors = reader.List();
    const auto found = std::ranges::find(tensors, name, &CheckpointTensor::name);
    if (found == tensors.end()) throw NotFound("Key ", name, " not found in checkpoint; check the name");
    Require(found->dtype == DType::kFloat && found->shape.rank() == 2, "Tensor ", name, " is ", found->dtype,
            found->shape, ", but must be a matrix of floats");
    return found->shape;
  }

  // The new positions that have an old one, in the order of those.
  static std::vector<int64_t> Sources(std::span<const int64_t> old, int64_t limit, std::string_view kind) {
    std::vector<int64_t> order;
    for (int64_t position = 0; position < std::ssize(old); ++position) {
      Require(old[position] < limit, "the old matrix has no ", kind, " ", old[position]);
      if (old[position] >= 0) order.push_back(position);
    }
    const auto old_of = [&](int64_t position) { return old[position]; };
    std::ranges::sort(order, {}, old_of);
    if (const auto twice = std::ranges::adjacent_find(order, {}, old_of); twice != order.end())
      throw Unimplemented("Old ", kind, " ", old[*twice],
                          " is mapped to two new ones, which is not supported");
    return order;
  }

  static void FillMissing(std::span<const int64_t> rows, std::span<const int64_t> columns,
                          std::span<const float> values, float* out) {
    size_t missing = 0;
    for (const int64_t row : rows) {
      for (const int64_t column : columns) {
        if ((row < 0 || column < 0) && missing++ < values.size()) *out = values[missing - 1];
        ++out;
      }
    }
    Require(missing == values.size(), "initializing_values contained ", values.size(), " elements, but ",
            missing, " values are missing");
  }

  Shape shape_;
  int64_t most_rows_;
};

}  // namespace

void AddWarmStartOps(OpRegistry& ops) {
  ops.Add<GenerateVocabRemapping>(
      "hides_state GenerateVocabRemapping(new_vocab_file: string, old_vocab_file: string) "
      "-> (remapping: int64, num_present: int32) where new_vocab_offset: int, num_new_vocab: int, "
      "old_vocab_size: int = -1 => {@num_new_vocab} {}");
  ops.Add<LoadAndRemapMatrix>(
      "stateful LoadAndRemapMatrix(ckpt_path: string, old_tensor_name: string, row_remapping: int64, "
      "col_remapping: int64, initializing_values: float) -> (output_matrix: float) where num_rows: int, "
      "num_cols: int, max_rows_in_memory: int = -1 => {@num_rows @num_cols}");
}

}  // namespace runnel
