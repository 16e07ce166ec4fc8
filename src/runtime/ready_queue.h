#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "runtime/plan.h"

namespace runnel {

// Instructions whose inputs are there. Waits are begun and tensors sent first, and local work keeps the
// plan's order, so that it does not matter which thread made an instruction ready, or when.
class ReadyQueue {
 public:
  explicit ReadyQueue(const Plan& plan) : plan_(plan) {}

  bool empty() const { return heap_.empty(); }
  size_t size() const { return heap_.size(); }
  void Clear() { heap_.clear(); }

  void Push(uint32_t index) {
    heap_.push_back(plan_.instructions[index].opcode == Opcode::kAsyncKernel ? index : index | kLocal);
    std::ranges::push_heap(heap_, std::greater());
  }
  uint32_t Peek() const { return heap_.front() & ~kLocal; }
  uint32_t Pop() {
    const uint32_t first = Peek();
    std::ranges::pop_heap(heap_, std::greater());
    heap_.pop_back();
    return first;
  }

 private:
  static constexpr uint32_t kLocal = 1U << 31;

  const Plan& plan_;
  std::vector<uint32_t> heap_;
};

}  // namespace runnel
