// Einsum as a strided batched matmul. A tensor is copied only if strides cannot describe it as matrices.

#include <algorithm>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/matmul.h"
#include "kernels/reduce.h"
#include "ops/linalg/einsum_equation.h"
#include "ops/linalg/fused_tail.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

constexpr int kA = 0;
constexpr int kB = 1;
constexpr int kOutput = EinsumAxis::kOutput;

using Group = absl::InlinedVector<EinsumAxis*, 8>;

template <class Predicate>
Group Select(EinsumAxes& axes, const Predicate& predicate) {
  Group group;
  for (EinsumAxis& axis : axes) {
    if (predicate(axis)) group.push_back(&axis);
  }
  return group;
}

Group Joined(std::initializer_list<const Group*> groups) {
  Group all;
  for (const Group* group : groups) all.insert(all.end(), group->begin(), group->end());
  return all;
}

Shape Sizes(const Group& group) {
  Shape sizes;
  for (const EinsumAxis* axis : group) sizes.Append(axis->size);
  return sizes;
}

Layout LayoutIn(int tensor, const Group& group) {
  Layout layout;
  for (const EinsumAxis* axis : group) layout.strides.push_back(axis->strides[tensor]);
  return layout;
}

// Whether the group's axes step through the tensor as one axis would, and that axis's stride.
bool Merges(int tensor, const Group& group) {
  return std::adjacent_find(group.begin(), group.end(),
                            [&](const EinsumAxis* outer, const EinsumAxis* inner) {
                              return outer->strides[tensor] != inner->strides[tensor] * inner->size;
                            }) == group.end();
}
int64_t Stride(int tensor, const Group& group) { return group.empty() ? 1 : group.back()->strides[tensor]; }

// Records that the tensor is now dense over `group`, in that order.
void MarkDense(int tensor, const Group& group) {
  const Dims strides = RowMajorStrides(Sizes(group).dims());
  for (size_t i = 0; i < group.size(); ++i) group[i]->strides[tensor] = strides[i];
}

Tensor MakeDense(int tensor, const Tensor& value, const Group& group) {
  const Shape sizes = Sizes(group);
  const Layout layout = LayoutIn(tensor, group);
  MarkDense(tensor, group);
  const bool is_dense =
      sizes.elements() == value.elements() && layout.strides == LayoutIn(tensor, group).strides;
  return is_dense ? value.Reshaped(sizes) : ReadStrided(sizes, value, layout);
}

// Sums over the labels that only this input has.
Tensor SumPrivateAxes(int tensor, const Tensor& value, EinsumAxes& axes) {
  const auto is_private = [&](const EinsumAxis& axis) { return !axis.In(1 - tensor) && !axis.In(kOutput); };
  const Group summed =
      Select(axes, [&](const EinsumAxis& axis) { return axis.In(tensor) && is_private(axis); });
  if (summed.empty()) return value;
  const Group kept =
      Select(axes, [&](const EinsumAxis& axis) { return axis.In(tensor) && !is_private(axis); });
  const Tensor dense = WidenFloat16(MakeDense(tensor, value, Joined({&kept, &summed})));
  Tensor sums(dense.dtype(), Sizes(kept));
  Reduce(FindReducer(Reduction::kSum, dense.dtype()),
         dense.Reshaped({sums.elements(), Sizes(summed).elements()}), std::array{false, true}, sums);
  MarkDense(tensor, kept);
  for (EinsumAxis* axis : summed) axis->strides[tensor] = 0;
  return CastTo(value.dtype(), sums);
}

// The axes of a product of two inputs, by their part in the matmul.
struct Roles {
  explicit Roles(EinsumAxes& axes)
      : batch(Select(axes, [](const EinsumAxis& x) { return x.In(kA) && x.In(kB) && x.In(kOutput); })),
        rows(Select(axes, [](const EinsumAxis& x) { return x.In(kA) && !x.In(kB); })),
        columns(Select(axes, [](const EinsumAxis& x) { return !x.In(kA) && x.In(kB); })),
        depth(Select(axes, [](const EinsumAxis& x) { return x.In(kA) && x.In(kB) && !x.In(kOutput); })) {}

  MatMulShape ToShape() const {
    MatMulShape shape = {.m = Sizes(rows).elements(),
                         .k = Sizes(depth).elements(),
                         .n = Sizes(columns).elements(),
                         .a = {Stride(kA, rows), Stride(kA, depth)},
                         .b = {Stride(kB, depth), Stride(kB, columns)},
                         .c_row_stride = Stride(kOutput, rows)};
    for (const EinsumAxis* axis : batch) {
      shape.batch.Nest(axis->size, {axis->strides[kA], axis->strides[kB], axis->strides[kOutput]});
    }
    return shape;
  }

  Group batch, rows, columns, depth;
};

class Einsum : public Kernel {
 public:
  explicit Einsum(const KernelSetup& setup)
      : inputs_(setup.op == "Einsum" ? static_cast<int>(setup.input_types.size()) : 2),
        equation_(setup.attrs.String("equation"), inputs_),
        tail_(setup),
        by_second_input_({.is_constant = FusedTail::Weights(setup).is_constant}) {}

  void Run(KernelContext& c) const override {
    const std::array shapes = {&c.input(0).shape(), &c.input(inputs_ - 1).shape()};
    EinsumLoops loops = equation_.Bind(std::span(shapes).first(inputs_));
    const DType dtype = c.output_dtype(0);
    if (shapes[0]->elements() == 0 || shapes[1]->elements() == 0) {
      return tail_.Finish(c, Tensor::Zeros(dtype, loops.output));
    }
    Tensor a = SumPrivateAxes(kA, c.input(0), loops.axes);
    if (inputs_ == 2) return Contract(c, std::move(a), SumPrivateAxes(kB, c.input(1), loops.axes), loops);
    const Group kept = Select(loops.axes, [](const EinsumAxis& axis) { return axis.In(kOutput); });
    c.SetOutput(0, Arranged(loops, Sizes(kept), a, LayoutIn(kA, kept), LayoutIn(kOutput, kept)));
  }

 private:
  static Tensor Arranged(const EinsumLoops& loops, const Shape& sizes, const Tensor& value,
                         const Layout& source, const Layout& target) {
    Tensor result =
        loops.is_sparse ? Tensor::Zeros(value.dtype(), loops.output) : Tensor(value.dtype(), loops.output);
    CopyStrided(sizes.dims(), value, source, result, target);
    return result;
  }

  void Contract(KernelContext& c, Tensor a, Tensor b, EinsumLoops& loops) const {
    // The output's innermost axis must be a column, so it decides which input stands on the right.
    const bool swaps = std::any_of(loops.axes.begin(), loops.axes.end(), [](const EinsumAxis& axis) {
      return axis.strides[kOutput] == 1 && !axis.In(kB);
    });
    if (swaps) {
      std::swap(a, b);
      for (EinsumAxis& axis : loops.axes) std::swap(axis.strides[kA], axis.strides[kB]);
    }
    const Roles roles(loops.axes);
    if (!Merges(kA, roles.rows) || !Merges(kA, roles.depth)) {
      a = MakeDense(kA, a, Joined({&roles.batch, &roles.rows, &roles.depth}));
    }
    if (!Merges(kB, roles.depth) || !Merges(kB, roles.columns)) {
      b = MakeDense(kB, b, Joined({&roles.batch, &roles.depth, &roles.columns}));
    }
    const MatMul& matmul = !swaps && b.raw() == c.input(1).raw() ? by_second_input_ : by_other_;

    if (!loops.is_sparse && Merges(kOutput, roles.rows) && Merges(kOutput, roles.columns) &&
        Stride(kOutput, roles.columns) == 1) {
      const MatMulShape shape = roles.ToShape();
      return tail_.Produce(c, loops.output, shape.n, [&](const Epilogue& epilogue, Tensor& result) {
        matmul.Run(shape, a, b, epilogue, result);
      });
    }
    const Group kept = Joined({&roles.batch, &roles.rows, &roles.columns});
    const Layout target = LayoutIn(kOutput, kept);
    MarkDense(kOutput, kept);
    Tensor product(a.dtype(), Sizes(kept));
    matmul.Run(roles.ToShape(), a, b, {}, product);
    tail_.Finish(c, Arranged(loops, product.shape(), product, LayoutIn(kOutput, kept), target));
  }

  int inputs_;
  EinsumEquation equation_;
  FusedTail tail_;
  MatMul by_second_input_;
  MatMul by_other_;
};

}  // namespace

void AddEinsumOps(OpRegistry& ops) {
  ops.Add<Einsum>("Einsum(inputs: N * T) -> (output: T) where equation: string, N: int, T: type",
                  shapes::Einsum);
  ops.Add<Einsum>(
      "_RunnelEinsum(a: T, b: T, addends: num_addends * T) -> (output: T) where equation: string, "
      "T: type, " RUNNEL_FUSED_TAIL_ATTRS);
}

}  // namespace runnel
