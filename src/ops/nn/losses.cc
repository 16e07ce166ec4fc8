// Softmax, the cross-entropies built on it, and L2Loss.

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/dnn/softmax.h"
#include "ops/array/slice.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

Tensor SoftmaxOf(SoftmaxKind kind, const Tensor& logits) {
  Tensor result(logits.dtype(), logits.shape());
  Softmax(kind, logits, result);
  return result;
}

template <SoftmaxKind kKind>
void RunSoftmax(KernelContext& c) {
  const Tensor& logits = c.input(0);
  Require(logits.rank() >= 1, "logits must have at least 1 axis, but they are ", logits);
  if (logits.dtype() == DType::kFloat)
    return Softmax(kKind, logits, c.AllocateInPlace(0, logits.shape(), {0}));
  c.SetOutput(0, CastTo(logits.dtype(), SoftmaxOf(kKind, WidenFloat16(logits))));
}

// Calls row_loss<T>(row, log-probabilities, gradient) for each row. The gradient starts as the softmax.
template <class RowLoss>
void CrossEntropy(KernelContext& c, const Tensor& logits, const RowLoss& row_loss) {
  const Tensor logs = SoftmaxOf(SoftmaxKind::kLog, logits);
  Tensor gradient = SoftmaxOf(SoftmaxKind::kPlain, logits);
  Tensor loss(logits.dtype(), {logits.dim(0)});
  Dispatch<NativeFloatTypes>(logits.dtype(), [&]<class T>() {
    for (int64_t row = 0; row < loss.elements(); ++row) {
      const int64_t first = row * logits.dim(1);
      loss.mutable_data<T>()[row] = row_loss(row, logs.data<T>() + first, gradient.mutable_data<T>() + first);
    }
  });
  c.SetOutput(0, CastTo(c.output_dtype(0), loss));
  c.SetOutput(1, CastTo(c.output_dtype(1), gradient));
}

void DenseCrossEntropy(KernelContext& c) {
  const std::optional<Shape> shape = TryBroadcastShapes(c.input(0).shape(), c.input(1).shape());
  Require(shape && shape->rank() == 2, "logits and labels must broadcast to [batch, classes], but they are ",
          c.input(0), " and ", c.input(1));
  const int64_t classes = shape->back();
  const Tensor labels = Broadcasted(WidenFloat16(c.input(1)), *shape);
  CrossEntropy(c, Broadcasted(WidenFloat16(c.input(0)), *shape),
               [&]<class T>(int64_t row, const T* logs, T* gradient) {
                 const T* wanted = labels.data<T>() + row * classes;
                 double loss = 0;
                 for (int64_t i = 0; i < classes; ++i) {
                   loss -= wanted[i] * logs[i];
                   gradient[i] -= wanted[i];
                 }
                 return static_cast<T>(loss);
               });
}

void SparseCrossEntropy(KernelContext& c) {
  const Tensor& logits = c.input(0);
  Require(logits.rank() == 2 && c.input(1).rank() == 1 && logits.dim(0) == c.input(1).dim(0),
          "logits must be 2-D and labels must be 1-D, with the same first dimension, but they are ", logits,
          " and ", c.input(1));
  const int64_t classes = logits.dim(1);
  Require(classes > 0, "there must be at least one class, but the logits are ", logits);
  const std::vector<int64_t> labels = c.input(1).ToInts();
  CrossEntropy(c, WidenFloat16(logits), [&]<class T>(int64_t row, const T* logs, T* gradient) {
    const int64_t label = labels[row];
    Require(label >= 0 && label < classes, "Received a label value of ", label,
            " which is outside the valid range of [0, ", classes, "), in row ", row,
            "; check the labels against the number of logits");
    gradient[label] -= 1;
    return -logs[label];
  });
}

void L2Loss(KernelContext& c) {
  const Tensor x = WidenFloat16(c.input(0));
  Dispatch<NativeFloatTypes>(x.dtype(), [&]<class T>() {
    constexpr int64_t kWays = 8;  // Independent sums, which the compiler turns into vector code.
    const T* values = x.data<T>();
    double sums[kWays] = {};
    const int64_t whole = x.elements() / kWays * kWays;
    for (int64_t i = 0; i < whole; i += kWays) {
      for (int64_t way = 0; way < kWays; ++way) sums[way] += values[i + way] * values[i + way];
    }
    double total = 0;
    for (const double sum : sums) total += sum;
    for (int64_t i = whole; i < x.elements(); ++i) total += values[i] * values[i];
    c.SetOutput(0, CastTo(c.output_dtype(0), Tensor::Scalar(static_cast<T>(total / 2))));
  });
}

}  // namespace

void AddLossOps(OpRegistry& ops) {
  ops.Add("Softmax(logits: T) -> (softmax: T) where T: type => {a}", RunSoftmax<SoftmaxKind::kPlain>);
  ops.Add("LogSoftmax(logits: T) -> (logsoftmax: T) where T: type => {a}", RunSoftmax<SoftmaxKind::kLog>);
  ops.Add(
      "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> (loss: T, backprop: T) where T: type "
      "=> {a[:-1]|b[:-1]} {a|b}",
      DenseCrossEntropy);
  ops.Add(
      "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> (loss: T, backprop: T) "
      "where T: type, Tlabels: type = int64 => {a[0]} {a}",
      SparseCrossEntropy);
  ops.Add("L2Loss(t: T) -> (output: T) where T: type => {}", L2Loss);
}

}  // namespace runnel
