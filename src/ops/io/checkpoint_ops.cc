#include <absl/strings/str_cat.h>

#include "formats/checkpoint_reader.h"
#include "formats/checkpoint_writer.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

const std::string& TextInput(const KernelContext& c, int index) {
  return c.input(index).scalar<std::string>();
}

void CheckNameCounts(const KernelContext& c, int tensors) {
  Require(c.input(1).elements() == tensors && c.input(2).elements() == tensors, "there are ", tensors,
          " tensors, but ", c.input(1).elements(), " names and ", c.input(2).elements(), " slices");
}

std::vector<TensorToSave> TensorsToSave(const KernelContext& c, bool has_slices) {
  const int first = has_slices ? 3 : 2;
  const int count = c.num_inputs() - first;
  if (has_slices) CheckNameCounts(c, count);
  Require(c.input(1).elements() == count, "there are ", count, " tensors, but ", c.input(1).elements(),
          " names");
  std::vector<TensorToSave> tensors;
  tensors.reserve(count);
  for (int i = 0; i < count; ++i) {
    tensors.push_back({c.input(1).data<std::string>()[i],
                       has_slices ? ParseShapeAndSlice(c.input(2).data<std::string>()[i]) : std::nullopt,
                       c.input(first + i)});
  }
  return tensors;
}

void SaveV2(KernelContext& c) { WriteCheckpoint(TextInput(c, 0), TensorsToSave(c, true), c.device().files); }

template <bool kHasSlices>
void SaveV1(KernelContext& c) {
  WriteV1Checkpoint(TextInput(c, 0), TensorsToSave(c, kHasSlices), c.device().files);
}

void RestoreOutput(KernelContext& c, int output, const CheckpointReader& reader, const std::string& name,
                   std::string_view shape_and_slice) {
  Tensor value = reader.Read(name, ParseShapeAndSlice(shape_and_slice));
  Require(value.dtype() == c.output_dtype(output), "checkpoint '", TextInput(c, 0), "' holds '", name,
          "' as ", value.dtype(), ", not ", c.output_dtype(output), "; use the graph that saved it");
  c.SetOutput(output, std::move(value));
}

// RestoreSlice is the same with one tensor.
void RestoreV2(KernelContext& c) {
  CheckNameCounts(c, c.num_outputs());
  const CheckpointReader reader(TextInput(c, 0), c.device().files);
  for (int i = 0; i < c.num_outputs(); ++i) {
    RestoreOutput(c, i, reader, c.input(1).data<std::string>()[i], c.input(2).data<std::string>()[i]);
  }
}

void Restore(KernelContext& c) {
  RestoreOutput(c, 0, CheckpointReader(TextInput(c, 0), c.device().files), TextInput(c, 1), "");
}

class MergeV2Checkpoints : public Kernel {
 public:
  explicit MergeV2Checkpoints(const KernelSetup& setup)
      : options_{setup.attrs.Bool("delete_old_dirs"), setup.attrs.Bool("allow_missing_files")} {}

  void Run(KernelContext& c) const override {
    Require(c.input(0).rank() == 1, "the prefixes must be a vector, not ", c.input(0).shape());
    MergeCheckpoints(c.input(0).span<std::string>(), TextInput(c, 1), options_, c.device().files);
  }

 private:
  MergeOptions options_;
};

absl::Dec FiveDigits(const Tensor& number) {
  return absl::Dec(ReadScalarIndex(number, "a shard's number"), absl::kZeroPad5);
}

const std::string& BaseName(const KernelContext& c) {
  return WithRank(c.input(0), 0, "basename").scalar<std::string>();
}

void ShardedFilename(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(
                     absl::StrCat(BaseName(c), "-", FiveDigits(c.input(1)), "-of-", FiveDigits(c.input(2)))));
}

void ShardedFilespec(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(absl::StrCat(BaseName(c), "-", "?????", "-of-", FiveDigits(c.input(1)))));
}

}  // namespace

void AddCheckpointOps(OpRegistry& ops) {
  ops.Add("stateful Save(filename: string, tensor_names: string, data: T) -> () where T: list(type)",
          SaveV1<false>);
  ops.Add(
      "stateful SaveSlices(filename: string, tensor_names: string, shapes_and_slices: string, data: T) -> () "
      "where T: list(type)",
      SaveV1<true>);
  ops.Add(
      "stateful transient SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, "
      "tensors: dtypes) -> () where dtypes: list(type)",
      SaveV2);
  ops.Add(
      "stateful RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) "
      "-> (tensors: dtypes) where dtypes: list(type) => {...}",
      RestoreV2);
  ops.Add(
      "stateful RestoreSlice(file_pattern: string, tensor_name: string, shape_and_slice: string) "
      "-> (tensor: dt) where dt: type, preferred_shard: int = -1 => {...}",
      RestoreV2);
  ops.Add(
      "stateful Restore(file_pattern: string, tensor_name: string) -> (tensor: dt) where dt: type, "
      "preferred_shard: int = -1 => {...}",
      Restore);
  ops.Add<MergeV2Checkpoints>(
      "stateful transient MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string) -> () "
      "where delete_old_dirs: bool = true, allow_missing_files: bool = false");
  ops.Add("ShardedFilename(basename: string, shard: int32, num_shards: int32) -> (filename: string) => {}",
          ShardedFilename);
  ops.Add("ShardedFilespec(basename: string, num_shards: int32) -> (filename: string) => {}",
          ShardedFilespec);
}

}  // namespace runnel
