#include "cuda/net/map_builder.h"

namespace runnel::cuda {

int MapBuilder::Add(Instruction instruction) {
  if (HasView(instruction.op)) instruction.view = instruction.view.Broadcast(map_.sizes);
  map_.code.push_back(std::move(instruction));
  return static_cast<int>(map_.code.size()) - 1;
}

int MapBuilder::Number(Type type, double number) {
  return Add({.op = Op::kNumber, .type = Widened(type), .number = number});
}

int MapBuilder::Position(const View& view) { return Add({Op::kPosition, Type::kInt64, {}, view}); }

int MapBuilder::Load(const View& view) { return Add({Op::kLoad, Widened(net_.TypeOf(view)), {}, view}); }

int MapBuilder::Gather(const View& view, int index, int64_t limit, int64_t pitch) {
  return Add({Op::kGather, Widened(net_.TypeOf(view)), {index}, view, 0, limit, pitch});
}

int MapBuilder::Cast(int value, Type type) {
  return TypeOf(value) == Widened(type) ? value : Add({Op::kCast, Widened(type), {value}});
}

int MapBuilder::Apply(Op op, std::vector<int> operands) {
  const bool compares = op == Op::kLess || op == Op::kLessEqual || op == Op::kEqual;
  const Type type = compares ? Type::kBool : TypeOf(operands.back());
  return Add({op, type, std::move(operands)});
}

int MapBuilder::Softmax(int logits) {
  const int weights = Apply(Op::kExp, {Apply(Op::kSub, {logits, Apply(Op::kRowMax, {logits})})});
  // One division for the row, and not one for each element.
  const int share = Apply(Op::kDiv, {NumberLike(logits, 1), Apply(Op::kRowSum, {weights})});
  return Apply(Op::kMul, {weights, share});
}

void MapBuilder::Store(const View& view, int value) { Add({Op::kStore, TypeOf(value), {value}, view}); }

Map CopyMap(const Net& net, const View& from, const View& to) {
  const Dims order = to.MemoryOrder();
  MapBuilder map(net, to.Permuted(order).sizes);
  map.Store(to.Permuted(order), map.Load(from.Broadcast(to.sizes).Permuted(order)));
  return map.Finish();
}

}  // namespace runnel::cuda
