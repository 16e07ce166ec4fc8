#include "base/files.h"
#include "base/memory_limit.h"
#include "base/scheduler.h"
#include "compiler/program.h"
#include "formats/record_file.h"
#include "ops/data/dataset.h"
#include "pipelines.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

constexpr int64_t kHuge = INT64_MAX;
const Tensor kNo = Tensor::Scalar(false);

Tensor Endless() { return Range(0, kHuge); }

TEST(Datasets, AGeneratorMayBeDroppedHalfWay) {
  // Its finaliser then runs on this thread, before Values returns.
  SetInterOpThreads(-1);
  EXPECT_EQ(Values(SquaresOfSeven(), 2), (std::vector<int64_t>{49, 49}));
  SetInterOpThreads(0);
}

TEST(Datasets, YieldTheirElements) {
  struct Case {
    Tensor dataset;
    std::vector<int64_t> values;
  };
  const Case cases[] = {
      {Range(kHuge - 8, kHuge - 1, 5), {kHuge - 8, kHuge - 3}},
      {Range(INT64_MIN, kHuge - 1, kHuge), {INT64_MIN, -1}},
      {Range(5, -2, INT64_MIN), {5}},
      {Apply("BatchDataset", Range(0, 3), {2}), {0, 1, 2}},
      {Apply("BatchDataset", Range(0, 3), {kHuge}), {0, 1, 2}},
      {Apply("ShardDataset", Range(0, 9), {kHuge, 4}), {4}},
      {Apply("SkipDataset", Range(0, 9), {kHuge}), {}},
      {Apply("TakeDataset", Apply("RepeatDataset", Range(0, 2), {kHuge}), {3}), {0, 1, 0}},
      {Apply("TakeDataset", Apply("PrefetchDataset", Endless(), {kHuge}), {3}), {0, 1, 2}},
      {Apply("ShuffleDataset", Range(7, 8), {kHuge, 0, 0}), {7}},
      {Calling("MapDataset", "square", Range(1, 4)), {1, 4, 9}},
      {Calling("ParallelMapDatasetV2", "square", Range(1, 4), {kHuge}), {1, 4, 9}},
      {Calling("FilterDataset", "never", Range(-2, 4)), {-2, -1}},
      {Calling("InterleaveDataset", "count", Range(0, 4), {kHuge, 1}), {0, 0, 0, 1, 1, 2}},
      {Calling("ParallelInterleaveDatasetV4", "count", Range(0, 4), {kHuge, kHuge, kHuge, kHuge, kHuge}),
       {0, 0, 1, 0, 1, 2}},
      {RunOp("OptimizeDataset", {Range(0, 2), Strings({0}, {})}, Typed())[0], {0, 1}},
  };
  for (const Case& test : cases) EXPECT_EQ(Values(test.dataset), test.values) << "case " << &test - cases;
}

TEST(Datasets, RefuseBadArguments) {
  const Tensor range = Range(0, 5);
  const Tensor optional = RunOp("OptionalNone", {})[0];
  const Attrs two = {{"output_shapes", AttrList{.shapes = {PartialShape(), PartialShape()}}}};
  CheckOpFailures({
      {"TakeDataset", {optional, Number(1)}, Typed(), "holds a dataset"},
      {"TakeDataset", {Tensor(DType::kVariant, {2}), Number(1)}, Typed(), "a dataset"},
      {"TensorSliceDataset", {I64({2}, {1, 2}), I64({1}, {1})}, two, "same size in the 0th dimension"},
      {"TensorSliceDataset", {Number(1), Number(1)}, two, "at least 1-dimensional"},
      {"TensorDataset", {Number(1)}, two, "differ in length"},
      {"RebatchDatasetV2", {range, I64({2}, {1, -1}), kNo}, Typed(), "must not be negative"},
      {"RebatchDatasetV2", {range, I64({0}, {}), kNo}, Typed(), "scalar or a vector"},
      {"WindowDataset", {range, Number(kHuge), Number(1), Number(kHuge), kNo}, Typed(), "overflows"},
      {"AutoShardDataset", {range, Number(2), Number(2)}, Typed(), "between 0 and 1"},
      {"TFRecordDatasetV2",
       {Strings({}, {"a"}), Strings({}, {""}), Number(0), I64({2}, {0, 0})},
       {},
       "one for each"},
      {"DatasetFromGraph", {Strings({}, {"\xff"})}, {}, "not a serialised GraphDef"},
      {"DatasetFromGraph", {Strings({}, {""})}, {}, "no _Retval"},
      {"IteratorFromStringHandle", {Strings({}, {"nonsense"})}, {}, "Could not parse"},
      {"AnonymousMultiDeviceIteratorV3", {}, Typed({{"devices", AttrList()}}), "from 1 to"},
      {"SerializeTensor", {range}, {}, "cannot leave its task", Code::kUnimplemented},
  });
}

TEST(Datasets, RefuseWhatCouldNotFit) {
  const std::pair<std::function<Tensor()>, std::string> cases[] = {
      {[] { return Apply("BatchDataset", Endless(), {kHuge}); }, "the batch would take"},
      {[] {
         return Apply("ShuffleDataset", Endless(), {kHuge, 1, 2});
       },
       "the shuffle buffer would take"},
      {[] {
         return Apply("SkipDataset", Calling("InterleaveDataset", "count", Endless(), {kHuge, 1}), {kHuge});
       },
       "lower its cycle_length"},
      {[] { return Calling("FlatMapDataset", "recur", Range(0, 1)); }, "nest more than"},
      {[] {
         Tensor dataset = Range(0, 1);
         for (int depth = 0; depth < data::kMaxNesting; ++depth) dataset = Apply("TakeDataset", dataset, {1});
         return dataset;
       },
       "nest more than"},
      {[] {
         Tensor dataset = Range(0, 1);
         for (int depth = 0; depth < 64; ++depth)
           dataset = RunOp("ZipDataset", {dataset, dataset}, Typed())[0];
         return dataset;
       },
       "made of more than"},
  };
  for (const auto& test : cases) {
    EXPECT_TRUE(Fails([&] { Values(test.first()); }, Code::kResourceExhausted, test.second));
  }
}

TEST(Datasets, KeepTheirBuffersToTheMemoryLimit) {
  const auto shuffle = [] { return Values(Apply("ShuffleDataset", Endless(), {20'000, 1, 2})); };
  SetMemoryLimit(1 << 20);
  EXPECT_TRUE(Fails(shuffle, Code::kResourceExhausted, "half of the 1048576 bytes"));
  SetMemoryLimit(0);
  EXPECT_EQ(shuffle().size(), 100);
}

std::string FirstRecord(const std::string& path, int64_t offset, const std::string& allowed_folder) {
  const auto device = std::make_shared<Device>();
  device->files = FileAccess({allowed_folder});
  const Attrs text = {{"output_types", TypeList({DType::kString})},
                      {"output_shapes", AttrList{.shapes = {PartialShape()}}}};
  const Program program(Lowered({Const("path", Strings({}, {path})), Const("plain", Strings({}, {""})),
                                 Const("offset", I64({1}, {offset})), Const("one", Number(1)),
                                 Op("all", "TFRecordDatasetV2", {"path", "plain", "one", "offset"}),
                                 Op("first", "TakeDataset", {"all", "one"}, text),
                                 Op("record", "DatasetToSingleElement", {"first"}, text)},
                                {"record"}),
                        device, {});
  return program.Run(std::make_shared<Step>(), {})[0].scalar<std::string>();
}

TEST(Datasets, ReadOnlyAllowedAndWholeRecords) {
  const TemporaryFolder folder;
  const TemporaryFolder other;
  const std::string path = folder / "records";
  WriteFileAtomically(path, FrameTfRecord("one") + FrameTfRecord("two"));
  EXPECT_EQ(FirstRecord(path, 19, folder.path()), "two");
  EXPECT_TRUE(Fails([&] { FirstRecord(path, 3, folder.path()); }, Code::kDataLoss, Cat("at 3 of '", path)));
  EXPECT_TRUE(Fails([&] { FirstRecord(path, 0, other.path()); }, Code::kPermissionDenied, path));
}

TEST(RemoteCall, StaysInItsTask) {
  const auto call = [](std::string_view target) {
    const Attrs attrs = {
        {"f", FunctionAttr{"same"}}, {"Tin", TypeList({DType::kInt32})}, {"Tout", TypeList({DType::kInt32})}};
    const Program program(Lowered({Const("target", Strings({}, {target})), Const("x", 7),
                                   Op("y", "RemoteCall", {"target", "x"}, attrs)},
                                  {"y"}, {Function("same", {"x"}, {}, {"x"})}),
                          std::make_shared<Device>(), {});
    return program.Run(std::make_shared<Step>(), {})[0].ToInt();
  };
  EXPECT_EQ(call("/cpu:0"), 7);
  EXPECT_TRUE(Fails([&] { call("/job:ps/task:0/cpu:0"); }, Code::kUnimplemented, "on one task"));
}

}  // namespace
}  // namespace runnel::test
