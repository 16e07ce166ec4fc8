// The ops of lookup tables. Each also has an older form, whose handle is a ref string.
#include <absl/strings/str_split.h>

#include "base/memory_limit.h"
#include "formats/record_file.h"
#include "ops/arguments.h"
#include "ops/state/dense_table.h"
#include "ops/state/handles.h"
#include "ops/state/lookup_table.h"
#include "ops/text/parse_number.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

constexpr std::string_view kTypeName = "N10tensorflow6lookup15LookupInterfaceE";

class MakeTable : public Kernel {
 public:
  explicit MakeTable(const KernelSetup& setup)
      : layout_{setup.attrs.Type("key_dtype"), setup.attrs.Type("value_dtype"),
                setup.attrs.Has("value_shape") ? setup.attrs.ShapeValue("value_shape").ToShape() : Shape(),
                setup.op.find("Mutable") != std::string::npos} {
    Require(setup.op.find("OfTensors") == std::string::npos || layout_.value_shape.rank() == 1,
            "Default value must be a vector, got shape ", layout_.value_shape);
    if (!setup.input_types.empty()) {
      buckets_ = setup.attrs.Int("initial_num_buckets");
      max_load_ = setup.attrs.Float("max_load_factor");
    }
    if (setup.op.starts_with("Anonymous")) return;
    handle_ = setup.attrs.Bool("use_node_name_sharing") ? SharedHandle(setup, kTypeName)
                                                        : SharedOrPrivateHandle(setup, kTypeName);
  }

  void Run(KernelContext& c) const override {
    const auto make = [&]() -> std::shared_ptr<Table> {
      if (c.num_inputs() == 0) return std::make_shared<LookupTable>(layout_);
      const Tensor deleted_key = c.num_inputs() > 1 ? Stable(c.input(1)) : Tensor();
      return std::make_shared<DenseTable>(
          layout_, DenseTable::Options{Stable(c.input(0)), deleted_key, buckets_, max_load_});
    };
    if (!handle_.has_value()) {
      c.SetOutput(0, AnonymousHandle(c.device(), kTypeName, make()));
      return;
    }
    const auto& handle = c.SetOutput(0, handle_).scalar<ResourceHandle>();
    Require(LookupOrCreate<Table>(c, handle, make)->layout() == layout_, "table '", handle.name,
            "' exists with other dtypes or another shape; give each table its own shared_name");
  }

 private:
  Table::Layout layout_;
  int64_t buckets_ = 0;
  float max_load_ = 0;
  Tensor handle_;
};

// Where a key or a value comes from: a field's number, or one of these.
constexpr int64_t kLineNumber = -1;
constexpr int64_t kWholeLine = -2;

class InitializeFromTextFile : public Kernel {
 public:
  explicit InitializeFromTextFile(const KernelSetup& setup)
      : key_index_(setup.attrs.Int("key_index")),
        value_index_(setup.attrs.Int("value_index")),
        vocab_size_(setup.attrs.Int("vocab_size")),
        offset_(setup.attrs.Int("offset")),
        delimiter_(setup.attrs.String("delimiter")) {
    Require(delimiter_.size() == 1, "delimiter must be one character");
    Require(std::min(key_index_, value_index_) >= kWholeLine && vocab_size_ >= -1,
            "key_index and value_index must be at least -2, and vocab_size at least -1");
  }

  void Run(KernelContext& c) const override {
    const auto table = std::dynamic_pointer_cast<LookupTable>(c.Lookup<Table>(0));
    Require(table != nullptr && !table->layout().is_mutable, "only a HashTable can be filled from a file");
    if (table->is_initialized()) return;
    const std::string& path = WithRank(c.input(1), 0, "filename").scalar<std::string>();
    RecordFile file(c.device().files.Check(path), Compression::kNone);
    InContext([&] { Fill(*table, file); }, "vocabulary '", path, "'");
  }

 private:
  void Fill(LookupTable& table, RecordFile& file) const {
    if (vocab_size_ < 0 && file.Peek(1).empty())
      throw OutOfRange("the file is empty; write a word on each line");
    CountedVector<std::string> lines;
    MemoryCharge text;
    while (std::optional<std::string> line = file.ReadLineWithInnerReturns()) {
      // Its fields are copied into the keys and values too.
      text.AddText(2 * line->size());
      lines.push_back(std::move(*line));
    }
    Require(vocab_size_ <= std::ssize(lines), "Invalid vocab_size: it is ", vocab_size_,
            " but there are only ", lines.size(), " lines");
    const int64_t count = vocab_size_ >= 0 ? vocab_size_ : std::ssize(lines);
    Tensor keys(table.layout().key_dtype, {count});
    Tensor values(table.layout().value_dtype, {count});
    for (int64_t row = 0; row < count; ++row) {
      const absl::string_view line = lines[row];
      Require(!line.empty(), "line ", row + 1, " is empty (Invalid content); remove it");
      InContext(
          [&] {
            Store(line, key_index_, row, keys);
            Store(line, value_index_, row, values);
          },
          "line ", row + 1);
    }
    table.Import(keys, values);
  }

  void Store(absl::string_view line, int64_t index, int64_t row, Tensor& column) const {
    if (index == kLineNumber) {
      column.mutable_data<int64_t>()[row] = row + offset_;
      return;
    }
    if (index != kWholeLine) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, delimiter_[0]);
      Require(index < std::ssize(fields), "Invalid number of columns: there is no field ", index,
              "; check the delimiter");
      line = fields[index];
    }
    if (column.dtype() == DType::kString) {
      column.mutable_data<std::string>()[row] = ToStd(line);
      return;
    }
    Dispatch<Join<IndexTypes, NativeFloatTypes>>(column.dtype(), [&]<class T>() {
      T value = ParseNumber<T>(ToStd(line));
      // TensorFlow adds the offset to int32 fields, and to no others.
      if constexpr (std::is_same_v<T, int32_t>) value += static_cast<T>(offset_);
      column.mutable_data<T>()[row] = value;
    });
  }

  int64_t key_index_;
  int64_t value_index_;
  int64_t vocab_size_;
  int64_t offset_;
  std::string delimiter_;
};

void Find(KernelContext& c) { c.SetOutput(0, c.Lookup<Table>(0)->Find(c.input(1), c.input(2))); }
void TableInsert(KernelContext& c) { c.Lookup<Table>(0)->Insert(c.input(1), c.input(2)); }
void Import(KernelContext& c) { c.Lookup<Table>(0)->Import(c.input(1), c.input(2)); }
void Remove(KernelContext& c) { c.Lookup<Table>(0)->Remove(c.input(1)); }
void TableSize(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(c.Lookup<Table>(0)->size())); }

void Export(KernelContext& c) {
  auto [keys, values] = c.Lookup<Table>(0)->Export();
  Require(keys.dtype() == c.output_dtype(0) && values.dtype() == c.output_dtype(1), "the table maps ",
          keys.dtype(), " to ", values.dtype(), ", not ", c.output_dtype(0), " to ", c.output_dtype(1));
  c.SetOutput(0, std::move(keys));
  c.SetOutput(1, std::move(values));
}

}  // namespace

void AddTableOps(OpRegistry& ops) {
  constexpr std::string_view kNames =
      "container: string = '', shared_name: string = '', use_node_name_sharing: bool = false, ";
  constexpr std::string_view kDense =
      "key_dtype: type, value_dtype: type, value_shape: shape = [], initial_num_buckets: int = 131072, "
      "max_load_factor: float = 0.8";
  constexpr std::string_view kTwoKeys =
      "(empty_key: key_dtype, deleted_key: key_dtype) -> (table_handle: resource) where ";
  ops.Add<MakeTable>(
      Cat("stateful MutableDenseHashTable(empty_key: key_dtype) -> (table_handle: ref string) where ", kNames,
          kDense, " => {...}"));
  ops.Add<MakeTable>(Cat("stateful MutableDenseHashTableV2", kTwoKeys, kNames, kDense, " => {}"));
  ops.Add<MakeTable>(Cat("stateful AnonymousMutableDenseHashTable", kTwoKeys, kDense, " => {}"));
  for (const std::string_view kind : {"HashTable", "MutableHashTable", "MutableHashTableOfTensors"}) {
    const std::string types = Cat("key_dtype: type, value_dtype: type",
                                  kind.ends_with("Tensors") ? ", value_shape: shape = []" : "");

    const char* traits = kind == "HashTable" ? "stateful transient " : "stateful ";
    ops.Add<MakeTable>(
        Cat(traits, kind, "() -> (table_handle: ref string) where ", kNames, types, " => {...}"));
    ops.Add<MakeTable>(Cat(traits, kind, "V2() -> (table_handle: resource) where ", kNames, types, " => {}"));
    ops.Add<MakeTable>(
        Cat("stateful Anonymous", kind, "() -> (table_handle: resource) where ", types, " => {}"));
  }
  for (const bool is_old : {false, true}) {
    const auto op = [&](std::string_view name, std::string_view rest) {
      return is_old ? Cat(name, "(table_handle: ref string", rest)
                    : Cat("stateful ", name, "V2(table_handle: resource", rest);
    };
    constexpr std::string_view kEntries = ", keys: Tin, values: Tout) -> () where Tin: type, Tout: type";
    ops.Add(op("transient LookupTableFind",
               ", keys: Tin, default_value: Tout) -> (values: Tout) where Tin: type, Tout: type => {...}"),
            Find);
    ops.Add(op("LookupTableInsert", kEntries), TableInsert);
    ops.Add(op("LookupTableImport", kEntries), Import);
    ops.Add(op("LookupTableExport",
               ") -> (keys: Tkeys, values: Tvalues) where Tkeys: type, Tvalues: type => {...}"),
            Export);
    ops.Add(op("transient LookupTableSize", ") -> (size: int64) => {}"), TableSize);
    ops.Add(op("InitializeTable", ", keys: Tkey, values: Tval) -> () where Tkey: type, Tval: type"), Import);
    ops.Add<InitializeFromTextFile>(op("InitializeTableFromTextFile",
                                       ", filename: string) -> () where key_index: int, value_index: int, "
                                       "vocab_size: int = -1, delimiter: string = '\t', offset: int = 0"));
  }
  ops.Add("stateful LookupTableRemoveV2(table_handle: resource, keys: Tin) -> () where Tin: type", Remove);
}

}  // namespace runnel
