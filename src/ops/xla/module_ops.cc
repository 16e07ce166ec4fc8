// XlaCallModule, the other Xla ops that compiler/stablehlo/xla_ops.h turns into plain ones, and StableHLO's
// map.

#include "ops/xla/element_function.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

class MapElements : public Kernel {
 public:
  explicit MapElements(const KernelSetup& setup) : function_(setup, "computation") {}

  void Run(KernelContext& c) const override {
    const Tensor& result = c.SetOutput(0, function_(AlikeInputs(c, 0, c.num_inputs())).at(0));
    Require(result.dtype() == c.output_dtype(0), "the function returns ", result.dtype(), " and not ",
            c.output_dtype(0));
  }

 private:
  ElementFunction function_;
};

}  // namespace

void AddModuleOps(OpRegistry& ops) {
  ops.Add<MapElements>(
      "shares_input _RunnelMap(inputs: T) -> (output: dtype) where T: list(type), dtype: type, computation: "
      "func => {a}");
  for (const char* signature : {
           "stateful XlaCallModule(args: Tin) -> (output: Tout) where version: int, module: string, "
           "Sout: list(shape), Tout: list(type), Tin: list(type), dim_args_spec: list(string) = [], "
           "platforms: list(string) = [], function_list: list(func) = [], has_token_input_output: bool = "
           "false, "
           "disabled_checks: list(string) = [] => {...}",
           "stateful XlaIf(cond: Tcond, inputs: Tin) -> (output: Tout) where Tcond: type, then_branch: func, "
           "else_branch: func, Tin: list(type), Tout: list(type) => {...}",
           "stateful XlaWhile(input: T) -> (output: T) where T: list(type), cond: func, body: func => {...}",
           "stateful XlaLaunch(constants: Tconstants, args: Targs, resources: Nresources * resource) -> "
           "(results: Tresults) where Tconstants: list(type), Targs: list(type), Nresources: int, "
           "Tresults: list(type), function: func => {...}",
           "hides_state XlaLaunchV2(args: Targs) -> (results: Tresults) where Targs: list(type), Tresults: "
           "list(type), "
           "constants: list(int), resources: list(int), function: func => {...}",
           "XlaEinsum(a: T, b: T) -> (product: T) where equation: string, T: type => {...}",
           "XlaSvd(a: T) -> (s: T, u: T, v: T) where max_iter: int, epsilon: float, precision_config: "
           "string, T: type => {...}",
           "XlaReplicaId() -> (id: int32) => {}",
           "XlaOptimizationBarrier(input: T) -> (output: T) where T: list(type) => {=a}",
           "XlaSharding(input: T) -> (output: T) where T: type, sharding: string = '', unspecified_dims: "
           "list(int) = [] => {=a}",
           "XlaSpmdFullToShardShape(input: T) -> (output: T) where T: type, manual_sharding: string, dim: "
           "int = -1, "
           "unspecified_dims: list(int) = [] => {=a}",
           "XlaSpmdShardToFullShape(input: T) -> (output: T) where T: type, manual_sharding: string, "
           "full_shape: shape, "
           "dim: int = -1, unspecified_dims: list(int) = [] => {=a}",
           "XlaSetBound(input: int32, bound: int32) -> (output: int32) => {=a}",
           "XlaRemoveDynamicDimensionSize(input: T, dim_index: int32) -> (output: T) where T: type => {=a}",
       }) {
    ops.Declare(signature);
  }
}

}  // namespace runnel::xla
