// The stacks on which a loop keeps its values for the gradient.
#include "ops/arguments.h"
#include "ops/state/handles.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct TensorStack : Resource {
  static constexpr std::string_view kKind = "stack";
  static constexpr std::string_view kTypeName = "N10tensorflow5StackE";

  DType dtype = DType::kInvalid;
  int64_t max_size = -1;
  std::mutex mutex;
  std::vector<Tensor> elements;
};

class MakeStack : public Kernel {
 public:
  explicit MakeStack(const KernelSetup& setup)
      : name_(setup.node_name), dtype_(setup.attrs.Type("elem_type")), port_(setup.output_types[0]) {}

  void Run(KernelContext& c) const override {
    auto stack = std::make_shared<TensorStack>();
    stack->dtype = dtype_;
    if (c.num_inputs() > 0) stack->max_size = ReadScalarIndex(c.input(0), "max_size");
    c.SetOutput(0, HandleForPort(c.device(), port_,
                                 StepHandle(c, "_stacks", UniqueName(name_), TensorStack::kTypeName,
                                            std::move(stack))));
  }

 private:
  std::string name_;
  DType dtype_;
  PortType port_;
};

void Push(KernelContext& c) {
  const auto stack = LookupInStep<TensorStack>(c);
  const Tensor& element = c.SetOutput(0, Stable(c.input(1)));
  Require(element.dtype() == stack->dtype, "cannot push ", element, " on a stack of ", stack->dtype);
  const std::lock_guard lock(stack->mutex);
  const int64_t size = std::ssize(stack->elements);
  Require(stack->max_size < 0 || size < stack->max_size, "the stack overflowed its max_size of ", size,
          "; raise the loop's maximum_iterations");
  CheckSequenceLength(size + 1);
  stack->elements.push_back(element);
}

void Pop(KernelContext& c) {
  const auto stack = LookupInStep<TensorStack>(c);
  Require(c.output_dtype(0) == stack->dtype, "cannot pop ", c.output_dtype(0), " from a stack of ",
          stack->dtype);
  const std::lock_guard lock(stack->mutex);
  Require(!stack->elements.empty(), "the stack is empty");
  c.SetOutput(0, std::move(stack->elements.back()));
  stack->elements.pop_back();
}

}  // namespace

void AddStackOps(OpRegistry& ops) {
  constexpr std::string_view kAttrs = " where elem_type: type, stack_name: string = ''";
  ops.Add<MakeStack>(Cat("stateful transient Stack() -> (handle: ref string)", kAttrs, " => {...}"));
  ops.Add<MakeStack>(
      Cat("stateful transient StackV2(max_size: int32) -> (handle: resource)", kAttrs, " => {}"));
  for (const char* handle : {"(handle: ref string", "V2(handle: resource"}) {
    ops.Add(Cat("stateful transient StackPush", handle,
                ", elem: T) -> (output: T) where T: type, swap_memory: bool = false => {b}"),
            Push);
    ops.Add(
        Cat("stateful transient StackPop", handle, ") -> (elem: elem_type) where elem_type: type => {...}"),
        Pop);
    ops.Add(Cat("stateful transient StackClose", handle, ") -> ()"), CloseResource<TensorStack>);
  }
}

}  // namespace runnel
