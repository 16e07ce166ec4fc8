// A staging area: a queue of tuples that can be bounded in bytes, and looked into.
#include "ops/state/staging.h"

#include <deque>

#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct StagingArea : BoundedArea {
  static constexpr std::string_view kKind = "staging area";
  static constexpr std::string_view kTypeName = "N10tensorflow12_GLOBAL__N_16BufferE";

  struct Tuple {
    std::vector<Tensor> values;
    int64_t bytes = 0;
  };

  std::deque<Tuple> tuples;
};

bool Put(KernelContext& c, StagingArea& area) {
  StagingArea::Tuple tuple;
  for (int index = 0; index < c.num_inputs(); ++index) tuple.bytes += StagedBytes(c.input(index));
  if (!area.HasRoomFor(tuple.bytes) || !area.HasRoomAfter(std::ssize(area.tuples))) return false;
  for (int index = 0; index < c.num_inputs(); ++index) tuple.values.push_back(Stable(c.input(index)));
  area.bytes += area.tuples.emplace_back(std::move(tuple)).bytes;
  return true;
}

void SetOutputs(KernelContext& c, const std::vector<Tensor>& values) {
  Require(std::ssize(values) == c.num_outputs(), "Mismatch stage/unstage: ", values.size(), " vs. ",
          c.num_outputs());
  for (int index = 0; index < c.num_outputs(); ++index) SetStagedOutput(c, index, values[index]);
}

bool Take(KernelContext& c, StagingArea& area) {
  if (area.tuples.empty()) return false;
  SetOutputs(c, area.tuples.front().values);
  area.bytes -= area.tuples.front().bytes;
  area.tuples.pop_front();
  return true;
}

bool Peek(KernelContext& c, StagingArea& area) {
  Require(c.input(0).rank() == 0, "index must be scalar, but has shape ", c.input(0).shape());
  const int64_t index = c.input(0).ToInt();
  Require(index >= 0, "index must not be negative, but is ", index);
  if (index >= std::ssize(area.tuples)) return false;
  SetOutputs(c, area.tuples[index].values);
  return true;
}

bool Size(KernelContext& c, StagingArea& area) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(area.tuples.size())));
  return true;
}

bool Clear(KernelContext& /*c*/, StagingArea& area) {
  area.tuples.clear();
  area.bytes = 0;
  return true;
}

}  // namespace

bool BoundedArea::HasRoomFor(int64_t more_bytes) const {
  if (memory_limit > 0 && more_bytes > memory_limit) {
    throw ResourceExhausted("tensors with combined size of ", more_bytes, " bytes exceed the staging area's ",
                            memory_limit, "; raise its memory_limit");
  }
  return memory_limit == 0 || bytes + more_bytes <= memory_limit;
}

int64_t StagedBytes(const Tensor& value) {
  return value.has_value() ? static_cast<int64_t>(value.byte_size() + TextBytes(value)) : 0;
}

void SetStagedOutput(KernelContext& c, int index, const Tensor& value) {
  Require(value.dtype() == c.output_dtype(index), "output ", index, " was staged as ", value, ", not as ",
          c.output_dtype(index));
  c.SetOutput(index, value);
}

std::string StagingSignature(std::string_view head, std::string_view more_attrs) {
  return Cat("stateful ", head, " where capacity: int = 0, memory_limit: int = 0, dtypes: list(type), ",
             more_attrs, "container: string = '', shared_name: string = ''");
}

void AddStagingOps(OpRegistry& ops) {
  ops.Add<StagingOp<StagingArea, Put>>(StagingSignature("Stage(values: dtypes) -> ()"));
  ops.Add<StagingOp<StagingArea, Take>>(StagingSignature("Unstage() -> (values: dtypes)") + " => {...}");
  ops.Add<StagingOp<StagingArea, Peek>>(StagingSignature("StagePeek(index: int32) -> (values: dtypes)") +
                                        " => {...}");
  ops.Add<StagingOp<StagingArea, Size>>(StagingSignature("StageSize() -> (size: int32)") + " => {}");
  ops.Add<StagingOp<StagingArea, Clear>>(StagingSignature("StageClear() -> ()"));
}

}  // namespace runnel
