#include <algorithm>
#include <utility>

#include "cuda/plan/passes.h"

namespace runnel::cuda {
namespace {

struct Ending {
  View* out = nullptr;
  Epilogue* epilogue = nullptr;
};

Ending EndingOf(Work& work) {
  if (auto* product = std::get_if<Product>(&work); product != nullptr && product->out.rank() == 2)
    return {&product->out, &product->epilogue};
  if (auto* convolution = std::get_if<Convolution>(&work)) return {&convolution->out, &convolution->epilogue};
  return {};
}

// The one op of a map that only loads its operands and stores its result.
const Instruction* SoleOp(const Net& net, const Map& map) {
  if (map.code.size() < 3) return nullptr;
  const Instruction& op = map.code[map.code.size() - 2];
  const Instruction& store = map.code.back();
  const bool is_alone = map.code.size() == op.operands.size() + 2 && store.op == Op::kStore &&
                        net.IsWhole(store.view) && std::ranges::all_of(op.operands, [&](int operand) {
                          return map.code[operand].op == Op::kLoad &&
                                 net.TypeOf(map.code[operand].view) == net.TypeOf(store.view);
                        });
  return is_alone && store.operands[0] == std::ssize(map.code) - 2 ? &op : nullptr;
}

bool TakeAddend(const View& addend, const View& out, Epilogue& epilogue) {
  if (addend.offset % kAlignment != 0) return false;
  const View bias = View::Dense(addend.buffer, {out.sizes.back()}, addend.offset);
  if (!epilogue.bias && addend.Matches(bias.Broadcast(out.sizes))) {
    epilogue.bias = bias;
  } else if (!epilogue.residual && addend.IsDense()) {
    epilogue.residual = View::Dense(addend.buffer, out.sizes, addend.offset);
  } else {
    return false;
  }
  return true;
}

// `side` is the operand of `op` that the product gives.
bool Take(const Map& map, const Instruction& op, size_t side, const Ending& ending) {
  if (ending.epilogue->activation != Activation::kNone) return false;
  if (op.op == Op::kRelu || op.op == Op::kRelu6) {
    ending.epilogue->activation = op.op == Op::kRelu ? Activation::kRelu : Activation::kRelu6;
    return true;
  }
  if (op.op != Op::kAdd) return false;
  const View& addend = map.code[op.operands[1 - side]].view;
  return addend.buffer != ending.out->buffer && TakeAddend(addend, *ending.out, *ending.epilogue);
}

}  // namespace

// The product moves down to the map's place, where the addend is ready. It leaves an empty map behind.
void FoldEpilogues(Net& net) {
  const Traffic traffic(net);
  for (int index = 0; index < std::ssize(net.steps); ++index) {
    const auto* map = std::get_if<Map>(&net.steps[index].work);
    const Instruction* op = map != nullptr ? SoleOp(net, *map) : nullptr;
    for (size_t side = op != nullptr ? op->operands.size() : 0; side-- > 0;) {
      const std::optional<int> source = traffic.SoleSource(net, map->code[op->operands[side]].view, index);
      const Ending ending = source ? EndingOf(net.steps[*source].work) : Ending();
      if (ending.out == nullptr || !net.IsWhole(*ending.out) || !Take(*map, *op, side, ending)) continue;
      ending.out->buffer = map->code.back().view.buffer;
      net.steps[index] = std::exchange(net.steps[*source], Step());
      break;
    }
  }
  Prune(net);
}

}  // namespace runnel::cuda
