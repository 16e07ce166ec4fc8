#include <algorithm>

#include "compute/broadcast.h"
#include "gpu/lowering/context.h"
#include "ops/linalg/einsum_equation.h"

namespace runnel::cuda {
namespace {

Dims BatchOf(const View& view) { return {view.sizes.begin(), view.sizes.end() - 2}; }

Dims Joined(Dims batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

void MatMul(const Lowering& c) {
  const bool is_plain = c.node.op == "MatMul";
  std::array factors{c.In(0), c.In(1)};
  for (const int side : {0, 1}) {
    View& factor = factors[side];
    Require(factor.rank() == 2 || (factor.rank() > 2 && !is_plain), "its input ", side, " is no matrix");
    constexpr const char* kFlags[2][2] = {{"adj_x", "adj_y"}, {"transpose_a", "transpose_b"}};
    if (!c.attrs.Bool(kFlags[is_plain][side])) continue;
    for (Dims* dims : {&factor.sizes, &factor.strides}) std::swap(dims->back(), dims->end()[-2]);
  }
  Require(c.node.op != "BatchMatMul" || BatchOf(factors[0]) == BatchOf(factors[1]), "its batches differ");
  const Dims batch = SizesOf(BroadcastShapes(Shape(BatchOf(factors[0])), Shape(BatchOf(factors[1]))));
  for (View& factor : factors)
    factor = factor.Broadcast(Joined(batch, factor.sizes.end()[-2], factor.sizes.back()));
  c.Set(Multiply(c, factors[0], factors[1]));
}

void CheckMatMul(const Node& node, const std::vector<Use>& /*uses*/) {
  if (node.op == "BatchMatMulV3" &&
      (node.attrs.Type("Ta") != node.attrs.Type("Tb") || node.attrs.Type("Ta") != node.attrs.Type("Tout")))
    throw Unimplemented("the GPU multiplies only within one dtype");
}

// Each label is of the batch, the rows, the columns or the sum, by the tensors that have it.
void Einsum(const Lowering& c) {
  const std::array shapes{c.InShape(0), c.InShape(1)};
  const EinsumLoops loops =
      EinsumEquation(c.attrs.String("equation"), 2).Bind(std::array{&shapes[0], &shapes[1]});
  if (loops.is_sparse) throw Unimplemented("the GPU does not write diagonals");
  enum Role { kBatch, kRows, kColumns, kSum };
  const auto role_of = [](const EinsumAxis& axis) {
    return !axis.In(EinsumAxis::kOutput) ? kSum
           : axis.In(0) == axis.In(1)    ? kBatch
           : axis.In(0)                  ? kRows
                                         : kColumns;
  };
  Dims batch;
  std::array<int64_t, 4> sizes{1, 1, 1, 1};
  for (const EinsumAxis& axis : loops.axes) {
    sizes[role_of(axis)] *= axis.size;
    if (role_of(axis) == kBatch) batch.push_back(axis.size);
  }
  const auto arrange = [&](const View& dense, int tensor, Role first, Role second) {
    View view{dense.buffer, dense.offset};
    for (const Role role : {kBatch, first, second}) {
      for (const EinsumAxis& axis : loops.axes) {
        if (role_of(axis) != role) continue;
        view.sizes.push_back(axis.size);
        view.strides.push_back(axis.strides[tensor]);
      }
    }
    return view;
  };
  const View a =
      c.Reshape(arrange(c.Dense(c.In(0)), 0, kRows, kSum), Joined(batch, sizes[kRows], sizes[kSum]));
  const View b =
      c.Reshape(arrange(c.Dense(c.In(1)), 1, kSum, kColumns), Joined(batch, sizes[kSum], sizes[kColumns]));
  const View wanted = arrange(c.New(SizesOf(loops.output)), EinsumAxis::kOutput, kRows, kColumns);
  const View result = Multiply(c, a, b, wanted.Reshaped(Joined(batch, sizes[kRows], sizes[kColumns])));
  c.Set(c.Reshape(c.Reshape(result, wanted.sizes).Permuted(wanted.MemoryOrder()), SizesOf(loops.output)));
}

void CheckEinsum(const Node& node, const std::vector<Use>& /*uses*/) {
  if (node.inputs.size() != 2) throw Unimplemented("the GPU takes only equations with two inputs");
}

}  // namespace

View Multiply(const Lowering& c, View a, View b, const std::optional<View>& out) {
  const int64_t depth = a.sizes.back();
  Require(depth == b.sizes.end()[-2], "cannot multiply ", a.sizes, " by ", b.sizes);
  const Dims sizes = Joined(BatchOf(a), a.sizes.end()[-2], b.sizes.back());
  bool shares_b = true;
  for (int axis = 0; axis < b.rank() - 2; ++axis) shares_b &= b.sizes[axis] == 1 || b.strides[axis] == 0;
  const std::optional<Matrix> matrix = out ? AsMatrix(*out) : std::nullopt;
  View result = !shares_b && matrix && matrix->lies_by_rows ? *out : c.New(sizes);
  Product product{std::move(a), std::move(b), result};
  // With one matrix on the right, the batch is only more rows.
  if (shares_b) {
    product.a = c.Reshape(product.a, {product.a.elements() / depth, depth});
    for (Dims* dims : {&product.b.sizes, &product.b.strides}) dims->erase(dims->begin(), dims->end() - 2);
    product.out = View::Dense(result.buffer, {product.a.sizes[0], sizes.back()});
  }
  for (View* factor : {&product.a, &product.b}) {
    if (!AsMatrix(*factor)) *factor = c.Dense(*factor);
  }
  c.Add(product);
  return result;
}

void AddProductRules(LoweringRules& rules) {
  rules.Add("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", {Takes::kFloats, MatMul, {}, CheckMatMul});
  rules.Add("Einsum", {Takes::kFloats, Einsum, {}, CheckEinsum});
}

}  // namespace runnel::cuda
