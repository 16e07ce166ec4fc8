// Ops under the memory limit: text counts, and a small result needs little scratch space.
#include <sys/resource.h>
#include <unistd.h>

#include "base/files.h"
#include "base/memory_limit.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// Leaves this much room beyond what is in use.
struct Room {
  explicit Room(int64_t bytes) { SetMemoryLimit(MemoryInUse() + bytes); }
  ~Room() { SetMemoryLimit(0); }
};

int64_t PeakResidentBytes() {
  rusage use{};
  getrusage(RUSAGE_SELF, &use);
  return use.ru_maxrss * 1024;
}

// Each makes `count` mebibytes of text, or of tokens, from about one.
std::vector<OpCase> Multipliers(int32_t count, const std::string& path) {
  const std::string large(kMebibyte, 'x');
  const Tensor text = Strings({}, {large});
  const Tensor row = text.Reshaped({1});
  const Tensor blanks(DType::kString, {count});
  const Tensor zeros = Tensor::Zeros(DType::kInt32, {count});
  const Attr one_string = TypeList({DType::kString});
  WriteFileAtomically(path, "");
  EXPECT_EQ(truncate(path.c_str(), count * kMebibyte), 0);
  return {
      {"Add", {blanks, text}},
      {"SelectV2", {Tensor::Zeros(DType::kBool, {count}), Strings({}, {""}), text}},
      {"Pack", std::vector(count, text)},
      {"StringJoin", {blanks, text}},
      {"StringJoin", std::vector(count, text)},
      {"ReduceJoin", {blanks, I32({}, {0})}, {{"separator", Str(large)}}},
      {"UnsortedSegmentJoin",
       {Tensor::Vector(std::vector<std::string>(count, "a")), zeros, I32({}, {1})},
       {{"separator", Str(large)}}},
      {"StringNGrams",
       {blanks, I64({2}, {0, count})},
       {{"separator", Str(large)},
        {"ngram_widths", IntList({2})},
        {"left_pad", Str("")},
        {"right_pad", Str("")},
        {"pad_width", Int(0)},
        {"preserve_short_sequences", false}}},
      {"Substr", {text, zeros, Tensor::Vector(std::vector<int32_t>(count, kMebibyte))}},
      {"RegexReplace", {Strings({}, {std::string(count, 'a')}), Strings({}, {"a"}), text}},
      {"AsString", {Tensor::Zeros(DType::kInt8, {count * 256})}, {{"width", Int(4096)}}},
      {"DecodeCSV",
       {Tensor::Vector(std::vector<std::string>(count, "\"\"")), row},
       {{"OUT_TYPE", one_string}}},
      {"StringFormat",
       std::vector(count, text),
       {{"template", Str(std::string(count, '%'))}, {"placeholder", Str("%")}}},
      {"StringSplit", {Strings({1}, {std::string(count * kMebibyte / 48, 'a')}), Strings({}, {""})}},
      {"SparseCrossV2",
       {Tensor(DType::kString, {1, count}), text.Reshaped({1, 1}), Strings({}, {""})},
       {{"N", Int(0)},
        {"sparse_types", TypeList({})},
        {"dense_types", TypeList({DType::kString, DType::kString})}}},
      {"ReadFile", {Strings({}, {path})}},
  };
}

TEST(TextMemory, IsRefusedBeforeItIsTaken) {
  const TemporaryFolder folder;
  for (const OpCase& call : Multipliers(1024, folder / "file")) {
    const Room room(16 * kMebibyte);
    const int64_t peak = PeakResidentBytes();
    EXPECT_TRUE(
        Fails([&] { RunOp(call.op, call.inputs, call.attrs); }, Code::kResourceExhausted, "--memory-limit"))
        << call.op;
    EXPECT_LT(PeakResidentBytes() - peak, 400 * kMebibyte) << call.op;
  }
}

TEST(TextMemory, CountsForAsLongAsItIsKept) {
  const TemporaryFolder folder;
  for (const OpCase& call : Multipliers(8, folder / "file")) {
    const Room room(32 * kMebibyte);
    const int64_t before = MemoryInUse();
    std::vector<Tensor> kept = RunOp(call.op, call.inputs, call.attrs);
    EXPECT_GT(MemoryInUse() - before, 6 * kMebibyte) << call.op;
    kept.clear();
    EXPECT_LT(std::abs(MemoryInUse() - before), kMebibyte) << call.op;
  }
}

TEST(TextMemory, FollowsEachUpdateOfATensor) {
  const Tensor texts = Strings({2}, {std::string(4 * kMebibyte, 'x'), "short"});
  Tensor table(DType::kString, {3});
  const Room room(10 * kMebibyte);
  for (int turn = 0; turn < 5; ++turn) {
    CopyElements(texts, 0, table, 0, 1);
    CopyElements(texts, 0, table, 1, 1);
    EXPECT_TRUE(
        Fails([&] { CopyElements(texts, 0, table, 2, 1); }, Code::kResourceExhausted, "--memory-limit"));
    EXPECT_EQ(table.data<std::string>()[2], "");
    CopyElements(texts, 1, table, 1, 1);
  }
}

TEST(TextMemory, CountsTheKeysOfATable) {
  const Tensor table = RunOp("AnonymousMutableHashTable", {},
                             {{"key_dtype", DType::kString}, {"value_dtype", DType::kInt32}})[0];
  const auto key = [](char letter) { return Strings({}, {std::string(4 * kMebibyte, letter)}); };
  const Room room(14 * kMebibyte);
  const auto insert = [&](char letter) { RunOp("LookupTableInsertV2", {table, key(letter), I32({}, {1})}); };
  for (const char letter : {'a', 'b', 'a'}) insert(letter);
  EXPECT_TRUE(Fails([&] { insert('c'); }, Code::kResourceExhausted, "--memory-limit"));
  EXPECT_EQ(RunOp("LookupTableSizeV2", {table})[0].ToInt(), 2);
  RunOp("LookupTableRemoveV2", {table, key('a')});
  insert('c');
}

TEST(Scratch, StaysSmallWhereTheResultIs) {
  constexpr int64_t kCount = 5 * kMebibyte + 3;
  Tensor ints = Tensor::Zeros(DType::kInt32, {kCount});
  ints.mutable_data<int32_t>()[kCount - 2] = 3;
  Tensor flags = Tensor::Zeros(DType::kBool, {2, kCount});
  flags.mutable_data<bool>()[kCount + 1024] = true;
  const Tensor image = Tensor::Zeros(DType::kUInt8, {1, 2000, 2000, 1});
  const Tensor no_weights(DType::kInt32, {0});
  const std::vector<OpCase> cases = {
      {"Where", {ints}, {}, {I64({1, 1}, {kCount - 2})}},
      {"Where", {flags}, {}, {I64({1, 2}, {1, 1024})}},
      {"ListDiff", {ints, I32({1}, {0})}, {}, {I32({1}, {3}), I32({1}, {kCount - 2})}},
      {"Bincount", {ints, I32({}, {4}), no_weights}, {}, {I32({4}, {kCount - 1, 0, 0, 1})}},
      {"HistogramFixedWidth", {ints, I32({2}, {0, 4}), I32({}, {2})}, {}, {I32({2}, {kCount - 1, 1})}},
      {"ResizeBilinear", {image, I32({2}, {1, 1})}, {}, {F32({1, 1, 1, 1}, {0})}},
      {"CropAndResize",
       {image, F32({1, 4}, {0, 0, 1, 1}), I32({1}, {0}), I32({2}, {1, 1})},
       {},
       {F32({1, 1, 1, 1}, {0})}},
  };
  {
    const Room room(4 * kMebibyte);
    CheckOps(cases);
    EXPECT_EQ(RunOp("HistogramSummary", {Strings({}, {"tag"}), ints})[0].elements(), 1);
  }
  const Room room(12 * kMebibyte);
  CheckOps({{"EuclideanNorm", {ints, I32({}, {0})}, {}, {I32({}, {3})}},
            {"Mean", {ints, I32({}, {0})}, {}, {I32({}, {0})}}});
}

TEST(Scratch, SlicesOfAReductionAddUp) {
  Tensor x(DType::kInt32, {2, 1, 1100, 1000});
  for (int32_t index = 0; int32_t & value : x.mutable_span<int32_t>()) value = index++;
  const Tensor wide = RunOp("Cast", {x}, {{"DstT", DType::kInt64}})[0];
  for (const Tensor& axes :
       {I32({1}, {0}), I32({1}, {2}), I32({1}, {3}), I32({2}, {0, 3}), I32({3}, {0, 2, 3})}) {
    const Tensor expected = RunOp("Cast", {RunOp("Mean", {wide, axes})[0]}, {{"DstT", DType::kInt32}})[0];
    EXPECT_TRUE(TensorsMatch(RunOp("Mean", {x, axes})[0], expected, 0));
  }
}

}  // namespace
}  // namespace runnel::test
