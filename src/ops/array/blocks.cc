#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/array/pad.h"
#include "ops/array/slice.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Every op here splits some axes, transposes, and merges others.
Tensor Regrouped(const Tensor& x, const Dims& split, const Dims& permutation, const Dims& merged) {
  return Transposed(x.Reshaped(Shape(split)), permutation).Reshaped(Shape(merged));
}

int64_t Times(int64_t a, int64_t b) { return Shape{a, b}.elements(); }

int64_t DivideEvenly(int64_t size, int64_t divisor, std::string_view what) {
  Require(size % divisor == 0, what, " ", size, " should be divisible by ", divisor, ", for the block size");
  return size / divisor;
}

int64_t ReadBlockSize(const Attrs& attrs) {
  const int64_t size = attrs.Int("block_size");
  Require(size > 1, "Block size should be > 1, but was: ", size);
  return size;
}

template <bool kToDepth>
class DepthBlocks : public Kernel {
 public:
  explicit DepthBlocks(const KernelSetup& setup)
      : block_(ReadBlockSize(setup.attrs)),
        channels_first_(setup.attrs.Choice("data_format", {"NHWC", "NCHW"}) == 1) {}

  void Run(KernelContext& c) const override {
    const Tensor& input = WithRank(c.input(0), 4, "input");
    const Tensor x = channels_first_ ? Transposed(input, Dims{0, 2, 3, 1}) : input;
    const Tensor y = kToDepth ? ToDepth(x) : ToSpace(x);
    c.SetOutput(0, channels_first_ ? Transposed(y, Dims{0, 3, 1, 2}) : y);
  }

 private:
  Tensor ToDepth(const Tensor& x) const {
    const int64_t height = DivideEvenly(x.dim(1), block_, "Image height");
    const int64_t width = DivideEvenly(x.dim(2), block_, "Image width");
    return Regrouped(x, {x.dim(0), height, block_, width, block_, x.dim(3)}, {0, 1, 3, 2, 4, 5},
                     {x.dim(0), height, width, Times(x.dim(3), Times(block_, block_))});
  }

  Tensor ToSpace(const Tensor& x) const {
    const int64_t depth = DivideEvenly(x.dim(3), Times(block_, block_), "Input depth dimension");
    return Regrouped(x, {x.dim(0), x.dim(1), x.dim(2), block_, block_, depth}, {0, 1, 3, 2, 4, 5},
                     {x.dim(0), Times(x.dim(1), block_), Times(x.dim(2), block_), depth});
  }

  int64_t block_;
  bool channels_first_;
};

// The block's axes are those after the first. The older ops have a square block, given by an attribute.
template <bool kToBatch>
class BatchBlocks : public Kernel {
 public:
  explicit BatchBlocks(const KernelSetup& setup)
      : square_(setup.input_types.size() == 2 ? ReadBlockSize(setup.attrs) : 0) {}

  void Run(KernelContext& c) const override {
    const Shape block =
        square_ != 0 ? Shape{square_, square_} : WithRank(c.input(1), 1, "block_shape").ToShape();
    Require(block.elements() > 0, "All values in block_shape must be positive, but it is ", block);
    const Tensor& x = square_ != 0 ? WithRank(c.input(0), 4, "input")
                                   : WithRankAtLeast(c.input(0), 1 + block.rank(), "input");
    const Margins given(c.input(c.num_inputs() - 1), block.rank());
    Margins margins(x.rank());
    std::copy(given.before.begin(), given.before.end(), margins.before.begin() + 1);
    std::copy(given.after.begin(), given.after.end(), margins.after.begin() + 1);
    if constexpr (kToBatch) {
      c.SetOutput(0, ToBatch(Padded(x, margins, Tensor::Zeros(x.dtype(), Shape())), block));
    } else {
      const Tensor y = ToSpace(x, block);
      c.SetOutput(0, ReadRegion(y, BoxIn(y.shape(), margins.before, margins.Within(y.shape()).dims())));
    }
  }

 private:
  // [batch, (outer, block)..., rest] becomes [block..., batch, outer..., rest].
  static Tensor ToBatch(const Tensor& x, const Shape& block) {
    const int axes = block.rank();
    Dims merged(x.shape().begin(), x.shape().end());
    merged[0] = Times(merged[0], block.elements());
    Dims split = {x.dim(0)};
    Dims permutation(2 * axes + 2, 2 * axes + 1);
    permutation[axes] = 0;
    for (int i = 0; i < axes; ++i) {
      merged[i + 1] = DivideEvenly(merged[i + 1], block[i], "the padded size");
      split.insert(split.end(), {merged[i + 1], block[i]});
      permutation[i] = 2 * i + 2;
      permutation[axes + 1 + i] = 2 * i + 1;
    }
    split.push_back(x.shape().Product(axes + 1, x.rank()));
    return Regrouped(x, split, permutation, merged);
  }

  static Tensor ToSpace(const Tensor& x, const Shape& block) {
    const int axes = block.rank();
    Dims merged(x.shape().begin(), x.shape().end());
    merged[0] = DivideEvenly(merged[0], block.elements(), "Input batch dimension");
    Dims split(block.begin(), block.end());
    split.push_back(merged[0]);
    Dims permutation = {axes};
    for (int i = 0; i < axes; ++i) {
      split.push_back(merged[i + 1]);
      merged[i + 1] = Times(merged[i + 1], block[i]);
      permutation.insert(permutation.end(), {axes + 1 + i, i});
    }
    split.push_back(x.shape().Product(axes + 1, x.rank()));
    permutation.push_back(2 * axes + 1);
    return Regrouped(x, split, permutation, merged);
  }

  int64_t square_;
};

}  // namespace

void AddBlockOps(OpRegistry& ops) {
  ops.Add<DepthBlocks<true>>(
      "SpaceToDepth(input: T) -> (output: T) where T: type, block_size: int, data_format: string = 'NHWC'",
      shapes::MoveDepth);
  ops.Add<DepthBlocks<false>>(
      "DepthToSpace(input: T) -> (output: T) where T: type, block_size: int, data_format: string = 'NHWC'",
      shapes::MoveDepth);
  ops.Add<BatchBlocks<true>>(
      "SpaceToBatch(input: T, paddings: Tpaddings) -> (output: T) where T: type, Tpaddings: type = int32, "
      "block_size: int",
      shapes::MoveBlocks);
  ops.Add<BatchBlocks<true>>(
      "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> (output: T) "
      "where T: type, Tblock_shape: type = int32, Tpaddings: type = int32",
      shapes::MoveBlocks);
  ops.Add<BatchBlocks<false>>(
      "BatchToSpace(input: T, crops: Tidx) -> (output: T) where T: type, block_size: int, Tidx: type = int32",
      shapes::MoveBlocks);
  ops.Add<BatchBlocks<false>>(
      "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> (output: T) where T: type, "
      "Tblock_shape: type = int32, Tcrops: type = int32",
      shapes::MoveBlocks);
}

}  // namespace runnel
