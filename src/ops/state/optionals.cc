#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

const Optional& InputOptional(KernelContext& c) {
  return VariantAs<Optional>(c.input(0).scalar<Variant>().get());
}

void OptionalNone(KernelContext& c) { c.SetOutput(0, Tensor::Scalar<Variant>(std::make_shared<Optional>())); }

void OptionalFromValue(KernelContext& c) {
  auto optional = std::make_shared<Optional>();
  optional->has_value = true;
  for (int index = 0; index < c.num_inputs(); ++index) optional->components.push_back(Stable(c.input(index)));
  c.SetOutput(0, Tensor::Scalar<Variant>(std::move(optional)));
}

void OptionalHasValue(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(InputOptional(c).has_value)); }

class OptionalGetValue : public Kernel {
 public:
  explicit OptionalGetValue(const KernelSetup& setup) : shapes_(setup.attrs.Shapes("output_shapes")) {
    Require(shapes_.size() == setup.output_types.size(), "output_types and output_shapes differ in length");
  }

  void Run(KernelContext& c) const override {
    const Optional& optional = InputOptional(c);
    Require(optional.has_value, "The given optional does not have a value; test it with has_value first");
    Require(optional.components.size() == shapes_.size(), "the optional has ", optional.components.size(),
            " components, but ", shapes_.size(), " are expected");
    for (int index = 0; index < c.num_outputs(); ++index) {
      const Tensor& value = optional.components[index];
      Require(value.dtype() == c.output_dtype(index) && shapes_[index].Admits(value.shape()), "component ",
              index, " of the optional is ", value, ", but ", c.output_dtype(index), shapes_[index],
              " is expected");
      c.SetOutput(index, value);
    }
  }

 private:
  std::vector<PartialShape> shapes_;
};

// As the library loads, since a graph's constants are decoded before any op is looked up.
[[gnu::constructor]] void RegisterDecoderOfOptionals() {
  RegisterVariantDecoder(std::string(Optional::kTypeName), Optional::Decode);
}

}  // namespace

void AddOptionalOps(OpRegistry& ops) {
  ops.Add("OptionalNone() -> (optional: variant) => {}", OptionalNone);
  ops.Add(
      "OptionalFromValue(components: Toutput_types) -> (optional: variant) where Toutput_types: list(type) "
      "=> {}",
      OptionalFromValue);
  ops.Add("OptionalHasValue(optional: variant) -> (has_value: bool) => {}", OptionalHasValue);
  ops.Add<OptionalGetValue>(
      "OptionalGetValue(optional: variant) -> (components: output_types) where output_types: list(type), "
      "output_shapes: list(shape) => {...}");
}

}  // namespace runnel
