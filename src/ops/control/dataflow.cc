// Where values come from and how they are routed. The planner itself carries out the declared ops.
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

void Forward(KernelContext& c) {
  for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, c.TakeInput(index));
}

// Only a ref variable's storage can change under its reader.
void Snapshot(KernelContext& c) {
  c.SetOutput(0, c.input(0).is_volatile() ? c.input(0).Clone() : c.TakeInput(0));
}

class Unfed : public Kernel {
 public:
  explicit Unfed(const KernelSetup& setup)
      : name_(setup.node_name), shape_(setup.attrs.ShapeValue("shape")) {}

  void Run(KernelContext& c) const override {
    throw InvalidArgument("You must feed a value for placeholder tensor '", name_, "' with dtype ",
                          c.output_dtype(0), shape_.dims.empty() ? "" : Cat(" and shape ", shape_));
  }

 private:
  std::string name_;
  PartialShape shape_;
};

void RefSelect(KernelContext& c) {
  const int32_t index = c.input(0).scalar<int32_t>();
  Require(index >= 0 && index < c.num_inputs() - 1, "index ", index, " is not in [0, ", c.num_inputs() - 1,
          ")");
  c.SetOutput(0, c.input(index + 1));
}

std::unique_ptr<Kernel> MakeListConversion(const KernelSetup& setup) {
  Require(setup.input_types.size() == setup.output_types.size(), "it must have as many outputs as inputs");
  return MakeFunctionKernel(Forward);
}

}  // namespace

void AddDataflowOps(OpRegistry& ops) {
  for (const char* op : {"Const", "HostConst"})
    ops.Declare(Cat("constant ", op, "() -> (output: dtype) where value: tensor, dtype: type"),
                shapes::Constant);
  for (const char* signature : {
           "identity NoOp() -> ()",
           "routes ControlTrigger() -> ()",
           "identity IdentityN(input: T) -> (output: T) where T: list(type) => {=a}",
           "identity forwards StopGradient(input: T) -> (output: T) where T: type => {=a}",
           "identity forwards PreventGradient(input: T) -> (output: T) where T: type, message: string = '' "
           "=> {=a}",
           "identity routes LoopCond(input: bool) -> (output: bool) => {=a}",
           "forwards routes _SwitchN(data: T, output_index: int32) -> (outputs: num_outs * T) where "
           "num_outs: int, T: type => {=a}",
           "stateful reads_state _Arg() -> (output: T) where T: type, index: int => {...}",
           "stateful transient _Retval(input: T) -> () where T: type, index: int",
       }) {
    ops.Declare(signature);
  }
  for (const bool is_ref : {false, true}) {
    const char* twin = is_ref ? "Ref" : "";
    const char* ref = is_ref ? "ref " : "";
    ops.Declare(Cat("identity forwards ", is_ref ? "reads_state " : "", twin, "Identity(input: ", ref,
                    "T) -> (output: ", ref, "T) where T: type => {=a}"));
    ops.Declare(Cat("forwards routes transient ", twin, "Switch(data: ", ref,
                    "T, pred: bool) -> (output_false: ", ref, "T, output_true: ", ref,
                    "T) where T: type => {=a}"));
    ops.Declare(Cat("routes ", twin, "Merge(inputs: ", ref, "N * T) -> (output: ", ref,
                    "T, value_index: int32) where T: type, N: int => {...} {}"));
    const std::string through = Cat("(data: ", ref, "T) -> (output: ", ref, "T) where T: type");
    ops.Declare(
        Cat("forwards routes transient ", twin, "Enter", through,
            ", frame_name: string, is_constant: bool = false, parallel_iterations: int = 10 => {=a}"));
    ops.Declare(Cat("routes ", twin, "Exit", through, " => {=a}"));
    ops.Declare(Cat("routes ", twin, "NextIteration", through, " => {=a}"));
  }
  ops.Add(
      "routes RefSelect(index: int32, inputs: ref N * T) -> (output: ref T) where T: type, N: int => {...}",
      RefSelect);
  ops.Add<Unfed>(
      "placeholder hides_state Placeholder() -> (output: dtype) where dtype: type, shape: shape = unknown "
      "=> {@shape}");
  ops.Add<Unfed>(
      "placeholder hides_state PlaceholderV2() -> (output: dtype) where dtype: type, shape: shape "
      "=> {@shape}");
  ops.Declare(
      "identity placeholder PlaceholderWithDefault(input: dtype) -> (output: dtype) where dtype: type, "
      "shape: shape => {@shape}");
  ops.Add("shares_input DebugGradientIdentity(input: T) -> (output: T) where T: type => {=a}", Forward);
  ops.Add("shares_input DebugGradientRefIdentity(input: ref T) -> (output: ref T) where T: type => {=a}",
          Forward);
  ops.Add("stateful shares_input transient GuaranteeConst(input: T) -> (output: T) where T: type => {=a}",
          Forward);
  ops.Add("Snapshot(input: T) -> (output: T) where T: type => {=a}", Snapshot);
  ops.Add("stateful transient DeepCopy(x: T) -> (y: T) where T: type => {=a}", Snapshot);
  ops.Add(
      "shares_input _ArrayToList(input: N * T) -> (output: out_types) where T: type, N: int, "
      "out_types: list(type) => {=a}",
      MakeListConversion);
  ops.Add(
      "shares_input _ListToArray(input: Tin) -> (output: N * T) where Tin: list(type), T: type, N: int "
      "=> {=a}",
      MakeListConversion);
}

}  // namespace runnel
