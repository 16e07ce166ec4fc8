#include "pipelines.h"

#include "compiler/program.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

Attrs WithFunction(const std::string& name, Attrs attrs = {}) {
  attrs.Set("f", FunctionAttr{name});
  attrs.Set("predicate", FunctionAttr{name});
  attrs.Set("Targuments", AttrList());
  return Typed(std::move(attrs));
}

FunctionSpec OfNumber(const std::string& name, std::vector<NodeSpec> nodes, const std::string& result,
                      DType type) {
  nodes.push_back(Const("zero", Number(0)));
  nodes.push_back(Const("one", Number(1)));
  nodes.push_back(Const("most", Number(INT64_MAX)));
  FunctionSpec function = Function(name, {"n"}, std::move(nodes), {result}, type);
  function.signature.inputs[0].type = DType::kInt64;
  return function;
}

std::vector<FunctionSpec> Library() {
  const Attrs wide = {{"T", DType::kInt64}};
  const auto range = [](const std::string& stop) {
    return Op("range", "RangeDataset", {"zero:output:0", stop, "one:output:0"}, Typed());
  };
  return {
      Function("seven", {}, {Const("y", Number(7))}, {"y:output:0"}, DType::kInt64),
      OfNumber("square", {Op("y", "Mul", {"n", "n"}, wide)}, "y:z:0", DType::kInt64),
      OfNumber("never", {Op("y", "Less", {"n", "zero:output:0"}, wide)}, "y:z:0", DType::kBool),
      OfNumber("count", {range("n")}, "range:handle:0", DType::kVariant),
      OfNumber(
          "spin",
          {range("most:output:0"), Op("none", "FilterDataset", {"range:handle:0"}, WithFunction("never")),
           Op("y", "DatasetToSingleElement", {"none:handle:0"}, Typed())},
          "y:components:0", DType::kInt64),
      OfNumber("recur",
               {range("one:output:0"), Op("y", "FlatMapDataset", {"range:handle:0"}, WithFunction("recur"))},
               "y:handle:0", DType::kVariant),
  };
}

}  // namespace

Tensor Number(int64_t value) { return Tensor::Scalar(value); }

Attrs Typed(Attrs attrs) {
  attrs.Set("output_types", TypeList({DType::kInt64}));
  attrs.Set("output_shapes", AttrList{.shapes = {PartialShape()}});
  return attrs;
}

Tensor Apply(const std::string& op, Tensor input, const std::vector<int64_t>& numbers, Attrs attrs) {
  std::vector<Tensor> inputs{std::move(input)};
  for (const int64_t number : numbers) inputs.push_back(Number(number));
  return RunOp(op, inputs, Typed(std::move(attrs)))[0];
}

Tensor Range(int64_t start, int64_t stop, int64_t step) {
  return Apply("RangeDataset", Number(start), {stop, step});
}

Tensor Calling(const std::string& op, const std::string& function, Tensor input,
               const std::vector<int64_t>& numbers, Attrs attrs) {
  std::vector<NodeSpec> nodes{Op("input", "Placeholder", {}, {{"dtype", DType::kVariant}})};
  std::vector<std::string> inputs{"input"};
  for (const int64_t number : numbers) {
    nodes.push_back(Const(inputs.emplace_back(Cat("number", inputs.size())), Number(number)));
  }
  nodes.push_back(Op("dataset", op, inputs, WithFunction(function, std::move(attrs))));
  const Program program(Lowered(nodes, {"dataset"}, Library()), std::make_shared<Device>(), {});
  return program.Run(std::make_shared<Step>(), {std::move(input)})[0];
}

Tensor SquaresOfSeven() {
  Attrs attrs = Typed();
  for (const std::string name : {"init_func", "next_func", "finalize_func"}) {
    attrs.Set(name, FunctionAttr{name == "init_func" ? "seven" : "square"});
    attrs.Set(Cat("T", name, "_args"), AttrList());
  }
  const Program program(Lowered({Op("dataset", "GeneratorDataset", {}, attrs)}, {"dataset"}, Library()),
                        std::make_shared<Device>(), {});
  return program.Run(std::make_shared<Step>(), {})[0];
}

std::vector<int64_t> Values(const Tensor& dataset, int limit) {
  const Tensor iterator = RunOp("AnonymousIteratorV3", {}, Typed())[0];
  RunOp("MakeIterator", {dataset, iterator});
  std::vector<int64_t> values;
  for (int count = 0; count < limit; ++count) {
    const Tensor next = RunOp("IteratorGetNextAsOptional", {iterator}, Typed())[0];
    if (!RunOp("OptionalHasValue", {next})[0].scalar<bool>()) break;
    for (const int64_t value : RunOp("OptionalGetValue", {next}, Typed())[0].ToInts())
      values.push_back(value);
  }
  return values;
}

}  // namespace runnel::test
