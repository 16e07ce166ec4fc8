// Tensors that are kept behind something else: a session's handle, or the variant of a composite tensor.

#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct SessionTensor : Resource {
  static constexpr std::string_view kKind = "session tensor";
  static constexpr std::string_view kContainer = "_session_tensors";

  explicit SessionTensor(Tensor value) : value(std::move(value)) {}
  const Tensor value;
};

// A client reads the device from after the handle's last semicolon.
void KeepInSession(KernelContext& c) {
  const std::string name = Cat(UniqueName("tensor"), ";0;", c.device().name);
  c.device()
      .session_resources->Slot(SessionTensor::kContainer, name)
      ->SetIfEmpty(std::make_shared<SessionTensor>(Stable(c.input(0))));
  c.SetOutput(0, c.output_dtype(0) == DType::kString
                     ? Tensor::Scalar(name)
                     : Tensor::Scalar(ResourceHandle{
                           .device = c.device().name, .container = "TensorHandle", .name = name}));
}

Tensor KeptTensor(const KernelContext& c) {
  const auto& name = c.input(0).scalar<std::string>();
  const auto slot = c.device().session_resources->FindSlot(SessionTensor::kContainer, name, 0);
  const auto kept = std::dynamic_pointer_cast<SessionTensor>(slot != nullptr ? slot->Get() : nullptr);
  Require(kept != nullptr, "The tensor with handle '", name, "' is not in the session store.");
  return kept->value;
}

void SetTypedOutput(KernelContext& c, int index, const Tensor& value) {
  Require(value.dtype() == c.output_dtype(index), "Tensor component ", index, " had dtype ", value.dtype(),
          "; expected dtype ", c.output_dtype(index));
  c.SetOutput(index, value);
}

void DropFromSession(KernelContext& c) {
  KeptTensor(c);
  c.device().session_resources->Forget(SessionTensor::kContainer, c.input(0).scalar<std::string>());
}

// It is kept as it travels. The metadata is the serialised type, which only Python reads.
constexpr char kCompositeType[] = "CompositeTensorVariant";

class PackComposite : public Kernel {
 public:
  explicit PackComposite(const KernelSetup& setup) : metadata_(setup.attrs.String("metadata")) {}

  void Run(KernelContext& c) const override {
    EncodedVariant composite{kCompositeType, metadata_};
    for (int index = 0; index < c.num_inputs(); ++index) composite.tensors.push_back(Stable(c.input(index)));
    c.SetOutput(0, Tensor::Scalar(DecodeVariant(std::move(composite))));
  }

 private:
  std::string metadata_;
};

void UnpackComposite(KernelContext& c) {
  const Variant& value = c.input(0).scalar<Variant>();
  const EncodedVariant composite = value != nullptr ? value->Encode() : EncodedVariant();
  Require(composite.type_name == kCompositeType,
          "The input `encoded` is not a valid CompositeTensorVariant tensor");
  Require(std::ssize(composite.tensors) == c.num_outputs(), "Encoded value has ", composite.tensors.size(),
          " tensor components; expected ", c.num_outputs(), " components.");
  for (int index = 0; index < c.num_outputs(); ++index) SetTypedOutput(c, index, composite.tensors[index]);
}

}  // namespace

void AddHeldTensorOps(OpRegistry& ops) {
  ops.Add("stateful GetSessionHandle(value: T) -> (handle: string) where T: type => {}", KeepInSession);
  ops.Add("stateful GetSessionHandleV2(value: T) -> (handle: resource) where T: type => {}", KeepInSession);
  ops.Add("stateful GetSessionTensor(handle: string) -> (value: dtype) where dtype: type => {...}",
          [](KernelContext& c) { SetTypedOutput(c, 0, KeptTensor(c)); });
  ops.Add("stateful DeleteSessionTensor(handle: string) -> ()", DropFromSession);
  ops.Add<PackComposite>(
      "CompositeTensorVariantFromComponents(components: Tcomponents) -> (encoded: variant) where metadata: "
      "string, Tcomponents: list(type) => {}");
  ops.Add(
      "CompositeTensorVariantToComponents(encoded: variant) -> (components: Tcomponents) where metadata: "
      "string, Tcomponents: list(type) => {...}",
      UnpackComposite);
}

}  // namespace runnel
