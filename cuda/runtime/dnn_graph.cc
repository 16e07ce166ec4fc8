#include "cuda/runtime/dnn_graph.h"

#include <algorithm>

namespace runnel::cuda {
namespace {

constexpr size_t kMostEngines = 10;
constexpr size_t kMostCompiledEngines = 2;
constexpr int64_t kMostWorkspaceBytes = int64_t{1} << 30;

bool Suits(const Descriptor& configuration, bool may_round, bool may_compile) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine;
  configuration.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  std::vector<cudnnBackendNumericalNote_t> numerics(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  numerics.resize(engine.Get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                             std::ssize(numerics), numerics.data()));
  std::vector<cudnnBackendBehaviorNote_t> habits(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  habits.resize(engine.Get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::ssize(habits),
                           habits.data()));
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(numerics, note) > 0; };
  return !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) && !has(CUDNN_NUMERICAL_NOTE_FFT) &&
         (may_round || !has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         (may_compile || std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t kind) {
  Check(cudnnBackendCreateDescriptor(kind, address()), "making a descriptor");
}

Descriptor& Descriptor::SetArray(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                 int64_t count, const void* values) {
  Check(cudnnBackendSetAttribute(*this, name, type, count, values), Text("setting attribute ", name));
  return *this;
}

Descriptor& Descriptor::Finalize() {
  Check(cudnnBackendFinalize(*this), "finalising a descriptor");
  return *this;
}

int64_t Descriptor::Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
                        void* values) const {
  int64_t count = 0;
  Check(cudnnBackendGetAttribute(*this, name, type, most, &count, values), Text("reading attribute ", name));
  return count;
}

Descriptor& DnnGraph::NewOperation(cudnnBackendDescriptorType_t kind) {
  operations_.push_back(New(kind));
  return descriptors_.back();
}

Descriptor& DnnGraph::Describe(const View& view, Type type, std::optional<cudnnBackendAttributeName_t> flag) {
  const auto id = static_cast<int64_t>(descriptors_.size() + 1);
  if (flag != CUDNN_ATTR_TENSOR_IS_VIRTUAL) ids_.push_back(id);
  Descriptor& tensor = New(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  if (flag) tensor.Set(*flag, CUDNN_TYPE_BOOLEAN, true);
  return tensor
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           type == Type::kHalf ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT)
      .SetInts(CUDNN_ATTR_TENSOR_DIMENSIONS, view.sizes)
      .SetInts(CUDNN_ATTR_TENSOR_STRIDES, view.strides)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
      .Finalize();
}

Descriptor& DnnGraph::Tensor(const Workshop& workshop, const View& view) {
  addresses_.push_back(workshop.AddressOf(view));
  has_floats_ |= workshop.net.TypeOf(view) == Type::kFloat;
  return Describe(view, workshop.net.TypeOf(view));
}

Descriptor& DnnGraph::Scalar(float value) {
  scalar_ = value;
  addresses_.emplace_back();
  return Describe(View::Dense(-1, {1, 1, 1, 1}), Type::kFloat, CUDNN_ATTR_TENSOR_IS_BY_VALUE);
}

Launch DnnGraph::Plan(Workshop& workshop, const Descriptor& configuration) {
  cudnnHandle_t handle = workshop.context.Dnn();
  const auto plan = std::make_shared<Descriptor>(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan->Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .Link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
      .Finalize();
  int64_t bytes = 0;
  plan->Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
  if (bytes > kMostWorkspaceBytes) throw Fault(Fault::Kind::kUnsupported, "its workspace would be too large");
  const auto call = [graph = shared_from_this(), plan, handle, workspace = workshop.workspace] {
    std::vector<void*> pointers;
    pointers.reserve(graph->addresses_.size());
    for (const Address& address : graph->addresses_)
      pointers.push_back(address.block != nullptr ? static_cast<void*>(address.get()) : &graph->scalar_);
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments
        .SetArray(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers),
                  pointers.data())
        .SetInts(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, graph->ids_)
        .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace->data())
        .Finalize();
    Check(cudnnBackendExecute(handle, *plan, arguments), "running a plan");
  };
  return {.calls = {call}, .workspace_bytes = static_cast<size_t>(bytes)};
}

Launch DnnGraph::Fastest(Workshop& workshop, const std::string& description, bool may_compile) {
  const Descriptor& graph =
      New(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .SetArray(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(operations_),
                    operations_.data())
          .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, workshop.context.Dnn())
          .Finalize();
  const bool may_round = !has_floats_ || workshop.context.options.precision == Precision::kTf32;
  std::vector<Candidate> candidates;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const Descriptor& advice = New(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .Link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .Finalize();
    const size_t first = descriptors_.size();
    std::vector<cudnnBackendDescriptor_t> handles(
        advice.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
    for (cudnnBackendDescriptor_t& handle : handles) handle = New(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    if (handles.empty()) continue;
    handles.resize(advice.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                              std::ssize(handles), handles.data()));
    const size_t most = may_compile ? kMostCompiledEngines : kMostEngines;
    for (size_t index = 0; index < handles.size() && candidates.size() < most; ++index) {
      const Descriptor& configuration = descriptors_[first + index];
      if (Suits(configuration, may_round, may_compile))
        candidates.emplace_back([this, &workshop, &configuration] { return Plan(workshop, configuration); });
    }
    if (!candidates.empty()) break;
  }
  return workshop.Fastest("cuDNN " + description, candidates);
}

}  // namespace runnel::cuda
