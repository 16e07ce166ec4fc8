#include "cuda/net/net.h"

#include <algorithm>

namespace runnel::cuda {
namespace {

std::vector<int> BuffersOf(const Work& work, bool written) {
  std::vector<int> buffers;
  ForEachView(const_cast<Work&>(work), [&](const View& view, bool is_written) {
    if (is_written == written) buffers.push_back(view.buffer);
  });
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

}  // namespace

bool Map::Reduces() const { return std::ranges::any_of(code, IsReduction, &Instruction::op); }

View Net::AddBuffer(Type type, const Dims& sizes, std::shared_ptr<const void> constant) {
  buffers.push_back({type, ProductOf(sizes), std::move(constant)});
  return View::Dense(static_cast<int>(buffers.size()) - 1, sizes);
}

bool Net::IsWhole(const View& view) const {
  return view.offset == 0 && view.elements() == buffers[view.buffer].elements && view.IsDense();
}

std::optional<Matrix> AsMatrix(const View& view) {
  for (const bool by_rows : {true, false}) {
    const int inner = view.rank() - (by_rows ? 1 : 2);
    const int outer = view.rank() - (by_rows ? 2 : 1);
    const int64_t pitch = view.sizes[outer] == 1 ? view.sizes[inner] : view.strides[outer];
    if ((view.sizes[inner] == 1 || view.strides[inner] == 1) && pitch >= view.sizes[inner])
      return Matrix{by_rows, pitch};
  }
  return std::nullopt;
}

void ForEachView(Work& work, const std::function<void(View& view, bool is_written)>& visit) {
  const auto visit_all = [&](std::initializer_list<View*> reads, Epilogue* epilogue, View& out) {
    for (View* view : reads) visit(*view, false);
    if (epilogue != nullptr && epilogue->bias) visit(*epilogue->bias, false);
    if (epilogue != nullptr && epilogue->residual) visit(*epilogue->residual, false);
    visit(out, true);
  };
  if (auto* map = std::get_if<Map>(&work)) {
    for (Instruction& instruction : map->code) {
      if (IsRead(instruction.op) || instruction.op == Op::kStore)
        visit(instruction.view, instruction.op == Op::kStore);
    }
  } else if (auto* product = std::get_if<Product>(&work)) {
    visit_all({&product->a, &product->b}, &product->epilogue, product->out);
  } else if (auto* convolution = std::get_if<Convolution>(&work)) {
    visit_all({&convolution->image, &convolution->filter}, &convolution->epilogue, convolution->out);
  } else if (auto* pool = std::get_if<Pool>(&work)) {
    visit_all({&pool->image}, nullptr, pool->out);
  } else {
    auto& attention = std::get<Attention>(work);
    visit_all({&attention.query, &attention.key, &attention.value}, nullptr, attention.out);
  }
}

std::vector<int> ReadsOf(const Work& work) { return BuffersOf(work, false); }
std::vector<int> WritesOf(const Work& work) { return BuffersOf(work, true); }

}  // namespace runnel::cuda
