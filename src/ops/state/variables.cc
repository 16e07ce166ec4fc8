// Making, reading and assigning variables, of both kinds.
#include "ops/arguments.h"
#include "ops/array/gather.h"
#include "ops/shapes/rules.h"
#include "ops/state/handles.h"
#include "ops/state/locked_variables.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

std::shared_ptr<Variable> NewVariable() { return std::make_shared<Variable>(); }

std::vector<TensorSpec> DeclaredContents(const KernelSetup& setup) {
  const PartialShape& shape = setup.attrs.ShapeValue("shape");
  // The oldest op wrote an unknown shape as a scalar's.
  return {{setup.attrs.Type("dtype"), setup.op == "Variable" && shape.dims.empty() ? PartialShape() : shape}};
}

class AnonymousVariable : public Kernel {
 public:
  explicit AnonymousVariable(const KernelSetup& setup) : contents_(DeclaredContents(setup)) {}
  void Run(KernelContext& c) const override {
    c.SetOutput(0, AnonymousHandle(c.device(), Variable::kResourceType, NewVariable(), contents_));
  }

 private:
  std::vector<TensorSpec> contents_;
};

std::unique_ptr<Kernel> MakeVarHandle(const KernelSetup& setup) {
  if (setup.attrs.String("shared_name") == kAnonymousName) return std::make_unique<AnonymousVariable>(setup);
  return std::make_unique<FixedHandles>(
      std::vector{SharedHandle(setup, Variable::kResourceType, DeclaredContents(setup))});
}

std::unique_ptr<Kernel> MakeRefVariable(const KernelSetup& setup) {
  return std::make_unique<FixedHandles>(
      std::vector{SharedHandle(setup, Variable::kRefType, DeclaredContents(setup))});
}

std::unique_ptr<Kernel> MakeVarHandles(const KernelSetup& setup) {
  const auto& containers = setup.attrs.Strings("containers");
  const auto& names = setup.attrs.Strings("shared_names");
  const auto& dtypes = setup.attrs.TypeList("dtypes");
  const auto& shapes = setup.attrs.Shapes("shapes");
  const size_t count = setup.output_types.size();
  Require(
      containers.size() == count && names.size() == count && dtypes.size() == count && shapes.size() == count,
      "containers, shared_names, dtypes and shapes must each have N = ", count, " entries");
  std::vector<Tensor> handles;
  for (size_t i = 0; i < count; ++i) {
    const Attrs attrs{{"container", containers[i]}, {"shared_name", names[i]}};
    handles.push_back(SharedHandle(setup.device, NameOfResource(setup.node_name, attrs, setup.device),
                                   Variable::kResourceType, {{dtypes[i], shapes[i]}}));
  }
  return std::make_unique<FixedHandles>(std::move(handles));
}

class TemporaryVariable : public Kernel {
 public:
  explicit TemporaryVariable(const KernelSetup& setup)
      : name_(setup.attrs.String("var_name").empty() ? setup.node_name : setup.attrs.String("var_name")),
        dtype_(setup.attrs.Type("dtype")),
        shape_(setup.attrs.ShapeValue("shape").ToShape()) {}

  void Run(KernelContext& c) const override {
    const auto variable = NewVariable();
    variable->value = Tensor::Zeros(dtype_, shape_);
    if (IsPlain(dtype_)) variable->value = variable->value.VolatileClone();
    Tensor& handle = c.SetOutput(0, AnonymousHandle(c.device(), Variable::kResourceType, variable));
    handle.mutable_data<ResourceHandle>()->name = name_;
  }

 private:
  std::string name_;
  DType dtype_;
  Shape shape_;
};

// Gives input `index` to `use` while no update can run, and so without making an update copy it.
template <class Use>
void WithValue(KernelContext& c, int index, const Use& use) {
  const std::shared_ptr<Variable> variable = c.Lookup<Variable>(index);
  const std::lock_guard lock(variable->mutex);
  if (!variable->value.has_value()) ThrowMissingResource(c.handle(index), Variable::kKind, false);
  use(variable->value);
}

void ReadVariables(KernelContext& c) {
  Require(c.num_inputs() == c.num_outputs(), "dtypes must have one entry for each variable");
  for (int index = 0; index < c.num_inputs(); ++index) {
    WithValue(c, index, [&](const Tensor& value) {
      CheckVariableDType(c.handle(index), value.dtype(), c.output_dtype(index));
      c.SetOutput(index, Stable(value));
    });
  }
}

void VariableShape(KernelContext& c) {
  WithValue(c, 0, [&](const Tensor& value) { SetIndexVector(c, 0, value.shape().dims()); });
}

class ResourceGather : public Kernel {
 public:
  explicit ResourceGather(const KernelSetup& setup)
      : is_nd_(setup.op == "ResourceGatherNd"), batch_dims_(is_nd_ ? 0 : setup.attrs.Int("batch_dims")) {}

  void Run(KernelContext& c) const override {
    const Tensor& indices = c.input(1);
    const int64_t batch_dims = batch_dims_ < 0 ? batch_dims_ + indices.rank() : batch_dims_;
    WithValue(c, 0, [&](const Tensor& value) {
      CheckVariableDType(c.handle(0), value.dtype(), c.output_dtype(0));
      c.SetOutput(0, is_nd_ ? GatherNd(value, indices) : Gather(value, indices, batch_dims, batch_dims));
    });
  }

 private:
  bool is_nd_;
  int64_t batch_dims_;
};

void IsInitialized(KernelContext& c) {
  const auto variable = std::dynamic_pointer_cast<Variable>(c.Slot(c.handle(0))->Get());
  bool has_value = false;
  if (variable) {
    const std::lock_guard lock(variable->mutex);
    has_value = variable->value.has_value();
  }
  c.SetOutput(0, Tensor::Scalar(has_value));
}

class Assign : public Kernel {
 public:
  explicit Assign(const KernelSetup& setup)
      : is_ref_(setup.input_types[0].is_ref), validate_shape_(setup.attrs.Bool("validate_shape")) {}

  void Run(KernelContext& c) const override {
    const ResourceHandle& handle = c.handle(0);
    Tensor value = c.TakeInput(1);
    const auto variable = LookupOrCreate<Variable>(c, handle, NewVariable);
    const std::lock_guard lock(variable->mutex);
    Tensor& held = variable->value;
    if (held.has_value()) CheckVariableDType(handle, held.dtype(), value.dtype());
    if (validate_shape_) CheckShape(handle, held, value.shape());
    if (!is_ref_ || !IsPlain(value.dtype())) {
      held = Stable(std::move(value));
    } else if (held.is_volatile() && held.shape() == value.shape()) {
      if (held.raw() != value.raw()) CopyElements(value, 0, held, 0, value.elements());
    } else {
      held = value.VolatileClone();
    }
    if (is_ref_) c.SetOutput(0, c.input(0));
  }

 private:
  void CheckShape(const ResourceHandle& handle, const Tensor& held, const Shape& given) const {
    PartialShape expected;
    if (held.has_value()) {
      expected = PartialShape(held.shape());
    } else if (is_ref_ && !handle.contents.empty()) {
      expected = handle.contents[0].shape;
    }
    Require(expected.Admits(given),
            is_ref_ ? "" : "Trying to assign to variable with tensor with wrong shape. ",
            "Assign requires shapes of both tensors to match: variable '", handle.name, "' has shape ",
            expected, " and the value ", given, "; set validate_shape=False to change its shape");
  }

  bool is_ref_;
  bool validate_shape_;
};

class DestroyResource : public Kernel {
 public:
  explicit DestroyResource(const KernelSetup& setup)
      : must_exist_(!setup.attrs.Bool("ignore_lookup_error")) {}

  void Run(KernelContext& c) const override {
    const std::shared_ptr<Resource> resource = c.Slot(c.handle(0))->Take();
    if (resource) {
      resource->OnCleared();
    } else if (must_exist_) {
      throw NotFound("resource '", c.handle(0).name,
                     "' does not exist; set ignore_lookup_error to allow that");
    }
  }

 private:
  bool must_exist_;
};

class DestroyTemporaryVariable : public Kernel {
 public:
  explicit DestroyTemporaryVariable(const KernelSetup& setup) : name_(setup.attrs.String("var_name")) {}

  void Run(KernelContext& c) const override {
    const ResourceHandle& handle = c.handle(0);
    // Inlining a function puts a prefix before its nodes' names.
    const std::shared_ptr<Resource> taken = handle.name.ends_with(name_) ? c.Slot(handle)->Take() : nullptr;
    if (!taken)
      throw NotFound("temporary variable '", name_, "' does not exist; destroy each once, by its own name");
    c.SetOutput(0, Stable(ResourceAs<Variable>(taken, handle)->Read(handle)));
  }

 private:
  std::string name_;
};

}  // namespace

void AddVariableOps(OpRegistry& ops) {
  ops.Add(
      "stateful variable VarHandleOp() -> (resource: resource) where container: string = '', "
      "shared_name: string = '', debug_name: string = '', dtype: type, shape: shape, "
      "allowed_devices: list(string) = []",
      MakeVarHandle, shapes::Handles);
  ops.Add(
      "stateful declares_shape _VarHandlesOp() -> (resources: N * resource) where containers: list(string), "
      "shared_names: list(string), N: int, dtypes: list(type), shapes: list(shape)",
      MakeVarHandles, shapes::Handles);
  // An old Variable's empty shape means any shape.
  for (const auto& [op, shape] : {std::pair("Variable", "{...}"), {"VariableV2", "{@shape}"}}) {
    ops.Add(Cat("stateful variable ", op, "() -> (ref: ref dtype) where shape: shape, dtype: type, ",
                "container: string = '', shared_name: string = '' => ", shape),
            MakeRefVariable);
  }
  ops.Add<TemporaryVariable>(
      "stateful declares_shape TemporaryVariable() -> (ref: ref dtype) where shape: shape, dtype: type, "
      "var_name: string = '' => {@shape}");
  ops.Add<DestroyTemporaryVariable>(
      "DestroyTemporaryVariable(ref: ref T) -> (value: T) where T: type, var_name: string => {a}");
  ops.Add<DestroyResource>(
      "stateful DestroyResourceOp(resource: resource) -> () where ignore_lookup_error: bool = true");

  ops.Add(
      "stateful reads_state ReadVariableOp(resource: resource) -> (value: dtype) where dtype: type => {~a}",
      ReadVariables);
  ops.Add(
      "stateful _ReadVariablesOp(resources: N * resource) -> (values: dtypes) where N: int, dtypes: "
      "list(type) => {~a}",
      ReadVariables);
  ops.Add(
      "stateful reads_state VariableShape(input: resource) -> (output: out_type) "
      "where out_type: type = int32",
      VariableShape, shapes::ShapeOf);
  ops.Add<ResourceGather>(
      "stateful reads_state ResourceGather(resource: resource, indices: Tindices) -> (output: dtype) "
      "where batch_dims: int = 0, validate_indices: bool = true, dtype: type, Tindices: type",
      shapes::Gather);
  ops.Add<ResourceGather>(
      "stateful reads_state ResourceGatherNd(resource: resource, indices: Tindices) -> (output: dtype) "
      "where dtype: type, Tindices: type",
      shapes::GatherNd);
  ops.Add("stateful transient VarIsInitializedOp(resource: resource) -> (is_initialized: bool) => {}",
          IsInitialized);
  ops.Add("transient IsVariableInitialized(ref: ref dtype) -> (is_initialized: bool) where dtype: type => {}",
          IsInitialized);
  // A read never copies here, so all that is left to do is to check the handle.
  ops.Add(
      "stateful transient DisableCopyOnRead(resource: resource) -> ()",
      +[](KernelContext& c) { c.Lookup<Variable>(0); });

  ops.Add<Assign>(
      "stateful updates_state AssignVariableOp(resource: resource, value: dtype) -> () where dtype: type, "
      "validate_shape: bool = false");
  ops.Add<Assign>(
      "updates_state Assign(ref: ref T, value: T) -> (output_ref: ref T) where T: type, "
      "validate_shape: bool = true, use_locking: bool = true => {b}");
}

}  // namespace runnel
