// Axes and lists of sizes, from one order of letters to another.

#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class FormatKernel : public Kernel {
 public:
  explicit FormatKernel(const KernelSetup& setup)
      : source_(setup.attrs.String("src_format")), target_(setup.attrs.String("dst_format")) {
    Require(source_.size() == 4 || source_.size() == 5, "Source format must be of length 4 or 5, not ",
            source_);
    Require(target_.size() == 4 || target_.size() == 5, "Destination format must be of length 4 or 5, not ",
            target_);
    const auto occurs_once = [&](char letter) {
      return std::ranges::count(target_, letter) == 1 && std::ranges::count(source_, letter) == 1;
    };
    Require(source_.size() == target_.size() && std::ranges::all_of(source_, occurs_once),
            "Destination and source format must determine a permutation, got ", source_, " and ", target_);
  }

 protected:
  const std::string source_;
  const std::string target_;
};

class DimMap : public FormatKernel {
 public:
  using FormatKernel::FormatKernel;

  void Run(KernelContext& c) const override {
    Dims axes = ReadIndices(c.input(0));
    for (int64_t& axis : axes) axis = target_.find(source_[NormalizeAxis(axis, source_.size())]);
    SetIndexOutput(c, 0, c.input(0).shape(), axes);
  }
};

// The list may leave out the batch and the channels.
class VecPermute : public FormatKernel {
 public:
  using FormatKernel::FormatKernel;

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    Require(x.rank() == 1 || x.rank() == 2, "input must be a vector or 2D tensor, but got shape ", x.shape());
    const int64_t rank = std::ssize(source_);
    Require(x.dim(0) == rank || x.dim(0) == rank - 2, x.rank() == 1 ? "1D" : "First dimension of 2D",
            " input must be of size ", rank - 2, " or ", rank, ", but got shape ", x.shape());
    Require(x.rank() == 1 || x.dim(1) == 2, "Second dimension of 2D input must be of size 2, but got shape ",
            x.shape());
    std::string source = source_;
    if (x.dim(0) != rank) {
      std::erase_if(source, [&](char letter) {
        return letter != 'H' && letter != 'W' && (letter != 'D' || rank == 4);
      });
      Require(source.size() == x.dim(0),
              "Format specifier must contain H and W, and with five letters D, but it is ", source_);
    }
    Dims rows;
    for (const char letter : target_) {
      if (const size_t row = source.find(letter); row != std::string::npos) rows.push_back(row);
    }
    GatherRows(x, 1, x.dim(0), x.rank() == 1 ? 1 : 2, rows, c.Allocate(0, x.shape()));
  }
};

}  // namespace

#define FORMATS \
  "(x: T) -> (y: T) where T: type = int32, src_format: string = 'NHWC', dst_format: string = 'NCHW'"

void AddDataFormatOps(OpRegistry& ops) {
  ops.Add<DimMap>("DataFormatDimMap" FORMATS " => {a}");
  ops.Add<VecPermute>("DataFormatVecPermute" FORMATS " => {a}");
}

}  // namespace runnel
