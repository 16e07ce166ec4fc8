// Iterators as resources. A multi-device iterator is one with a shard for each device.
#include <absl/strings/str_split.h>

#include "base/hash.h"
#include "base/own_thread.h"
#include "ops/arguments.h"
#include "ops/data/assertions.h"
#include "ops/data/checkpoints.h"
#include "ops/data/function.h"
#include "ops/data/graphs.h"
#include "ops/data/reader.h"
#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"
#include "runtime/shared_functions.h"

namespace runnel::data {
namespace {

constexpr std::string_view kIteratorType = "N10tensorflow4data16IteratorResourceE";
constexpr std::string_view kMultiDeviceType = "N10tensorflow4data12_GLOBAL__N_119MultiDeviceIteratorE";
constexpr size_t kMaxShards = 4096;

std::string_view TypeNameFor(const KernelSetup& setup) {
  return setup.op.find("MultiDevice") != std::string::npos ? kMultiDeviceType : kIteratorType;
}

// What an op says of the iterator that it makes.
struct IteratorSpec {
  explicit IteratorSpec(const Attrs& attrs)
      : structure(Structure::Of(attrs)), shards(attrs.Has("devices") ? attrs.Strings("devices").size() : 1) {
    Require(shards >= 1 && shards <= kMaxShards, "an iterator serves from 1 to ", kMaxShards,
            " devices, not ", shards);
  }

  Structure structure;
  size_t shards;
};

class IteratorResource : public Resource {
 public:
  static constexpr std::string_view kKind = "iterator";

  explicit IteratorResource(IteratorSpec declared, std::function<void()> on_cleared = nullptr)
      : spec(std::move(declared)), on_cleared_(std::move(on_cleared)) {}

  // Returns the number of the new pass. Requests that wait on the last one are still answered from it.
  int64_t Restart(DatasetPtr dataset) {
    spec.structure.Check(dataset->structure);
    std::shared_ptr<Reader> reader = NewReader(*dataset);
    const std::lock_guard lock(mutex_);
    reader_.swap(reader);
    dataset_.swap(dataset);
    return ++incarnation_;
  }

  // On failure it stays where it was.
  void Restore(Element flat) {
    std::shared_ptr<Reader> reader = NewReader(*dataset());
    reader->Restore(std::move(flat));
    const std::lock_guard lock(mutex_);
    reader_.swap(reader);
  }

  DatasetPtr dataset() const {
    const std::lock_guard lock(mutex_);
    if (!dataset_)
      throw FailedPrecondition("the iterator has not been initialized; run its initializer first");
    return dataset_;
  }

  std::shared_ptr<Reader> reader(std::optional<int64_t> incarnation = std::nullopt) const {
    const std::lock_guard lock(mutex_);
    if (!reader_) {
      throw FailedPrecondition(
          "GetNext() failed because the iterator has not been initialized; run its initializer first");
    }
    Require(incarnation.value_or(incarnation_) == incarnation_,
            "Invalid incarnation id. Provided: ", incarnation.value_or(0), ", expected: ", incarnation_,
            "; initialize the devices' iterators again");
    return reader_;
  }

  void OnCleared() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Reader> reader = std::exchange(reader_, nullptr);
    const DatasetPtr dataset = std::exchange(dataset_, nullptr);
    lock.unlock();
    if (reader) reader->Abandon(Cancelled("the iterator was deleted").status());
    if (on_cleared_) on_cleared_();
  }

  const IteratorSpec spec;

 private:
  std::shared_ptr<Reader> NewReader(const Dataset& dataset) const {
    const DataOptions options = DataOptions::Parse(dataset.MergedOptions());
    CheckAssertions(dataset, options);
    return std::make_shared<Reader>(dataset.Open(), spec.shards, options);
  }

  const std::function<void()> on_cleared_;
  mutable std::mutex mutex_;
  DatasetPtr dataset_;
  std::shared_ptr<Reader> reader_;
  int64_t incarnation_ = 0;
};

// Keeps an iterator's slot, and empties it when ReleaseKeptFunctions is called on the resources around it.
class IteratorReleaser : public Resource {
 public:
  explicit IteratorReleaser(std::shared_ptr<ResourceSlot> slot) : slot_(std::move(slot)) {}

  void OnCleared() override {
    if (const auto iterator = slot_->Take()) iterator->OnCleared();
  }

 private:
  std::shared_ptr<ResourceSlot> slot_;
};

Tensor NamedHandle(const KernelSetup& setup) {
  Tensor tensor = SharedOrPrivateHandle(setup, TypeNameFor(setup));
  const auto& handle = tensor.scalar<ResourceHandle>();
  Resources& home = setup.attrs.String("shared_name").empty() ? *setup.device.session_resources
                                                              : *setup.device.shared_resources;
  home.Slot(kFunctionKeepers, Cat(handle.container, "/", handle.name), handle.type_hash)
      ->SetIfEmpty(std::make_shared<IteratorReleaser>(handle.slot));
  return tensor;
}

class NamedIterator : public Kernel {
 public:
  explicit NamedIterator(const KernelSetup& setup) : spec_(setup.attrs), handle_(NamedHandle(setup)) {}

  void Run(KernelContext& c) const override {
    const auto iterator = LookupOrCreate<IteratorResource>(
        c, handle_.scalar<ResourceHandle>(), [&] { return std::make_shared<IteratorResource>(spec_); });
    iterator->spec.structure.Check(spec_.structure);
    c.SetOutput(0, handle_);
  }

 private:
  IteratorSpec spec_;
  Tensor handle_;
};

class OneShotIterator : public AsyncKernel {
 public:
  explicit OneShotIterator(const KernelSetup& setup)
      : spec_(setup.attrs),
        handle_(NamedHandle(setup)),
        factory_(setup.attrs.Function("dataset_factory")),
        functions_(setup.functions) {
    if (functions_ == nullptr) throw Unimplemented("functions cannot be called here");
  }

  void Start(KernelContext& c, Done done) const override {
    c.SetOutput(0, handle_);
    ResourceSlot& slot = *handle_.scalar<ResourceHandle>().slot;
    if (slot.Get()) return done({});
    // Of steps that race here, the first to finish gives its iterator to all.
    functions_->Instantiate(factory_).Start(
        c.shared_step(), {}, c.call_depth() + 1,
        [this, &slot, done = std::move(done)](const Status& status, const std::vector<Tensor>& results) {
          done(!status.ok() ? status : Capture([&] {
            const auto iterator = std::make_shared<IteratorResource>(spec_);
            iterator->Restart(ReturnedDataset(results));
            slot.SetIfEmpty(iterator);
          }));
        });
  }

 private:
  IteratorSpec spec_;
  Tensor handle_;
  FunctionAttr factory_;
  FunctionRuntime* functions_;
};

class AnonymousIterator : public Kernel {
 public:
  explicit AnonymousIterator(const KernelSetup& setup) : spec_(setup.attrs), type_name_(TypeNameFor(setup)) {}

  void Run(KernelContext& c) const override {
    c.SetOutput(0, AnonymousHandle(c.device(), type_name_, std::make_shared<IteratorResource>(spec_)));
    // The handles own the iterator, so a deleter has nothing to hold.
    if (c.num_outputs() > 1) c.SetOutput(1, Tensor::Scalar<Variant>(std::make_shared<Optional>()));
  }

 private:
  IteratorSpec spec_;
  std::string_view type_name_;
};

// The first version's iterator outlives its handles, until it is destroyed or its session ends.
// copy_to_device relies on that, since it keeps only the string handle.
class LastingAnonymousIterator : public Kernel {
 public:
  explicit LastingAnonymousIterator(const KernelSetup& setup) : spec_(setup.attrs) {}

  void Run(KernelContext& c) const override {
    const std::shared_ptr<Resources>& home = c.device().session_resources;
    const std::string name = UniqueName("iterator");
    const auto forget = [session = std::weak_ptr(home), name] {
      if (const auto resources = session.lock()) resources->Forget(kFunctionKeepers, name);
    };
    Tensor handle =
        AnonymousHandle(c.device(), kIteratorType, std::make_shared<IteratorResource>(spec_, forget));
    home->Slot(kFunctionKeepers, name)
        ->SetIfEmpty(std::make_shared<IteratorReleaser>(handle.scalar<ResourceHandle>().slot));
    c.SetOutput(0, std::move(handle));
  }

 private:
  IteratorSpec spec_;
};

void MakeIterator(KernelContext& c) {
  const int64_t incarnation = c.Lookup<IteratorResource>(1)->Restart(Dataset::From(c.input(0)));
  if (c.num_outputs() > 0) c.SetOutput(0, Tensor::Scalar(incarnation));
}

void DeleteIterator(KernelContext& c) {
  const std::shared_ptr<ResourceSlot> slot = c.Slot(c.handle(0));
  const std::shared_ptr<Resource> resource = slot->Get();
  if (!resource) return;
  ResourceAs<IteratorResource>(resource, c.handle(0))->OnCleared();
  slot->Take();
}

class GetNext : public AsyncKernel {
 public:
  explicit GetNext(const KernelSetup& setup)
      : structure_(Structure::Of(setup.attrs)), gives_optional_(setup.op == "IteratorGetNextAsOptional") {}

  void Start(KernelContext& c, Done done) const override {
    const auto iterator = c.Lookup<IteratorResource>(0);
    const bool is_sharded = c.num_inputs() > 1;
    const int64_t shard = is_sharded ? ReadScalarIndex(c.input(1), "shard_num") : 0;
    Require(shard >= 0 && static_cast<size_t>(shard) < iterator->spec.shards, "there is no shard ", shard,
            " among the iterator's ", iterator->spec.shards);
    const auto reader =
        is_sharded ? iterator->reader(ReadScalarIndex(c.input(2), "incarnation_id")) : iterator->reader();
    reader->Read(
        {c.shared_step(), c.call_depth(), true}, shard, [this, &c, done = std::move(done)](Outcome outcome) {
          done(Capture(
              [&] { gives_optional_ ? SetOptional(c, outcome) : SetComponents(c, structure_, outcome); }));
        });
  }

 private:
  void SetOptional(KernelContext& c, Outcome& outcome) const {
    auto optional = std::make_shared<Optional>();
    optional->has_value = outcome.HandOver(optional->components) == Pull::kElement;
    optional->has_value ? structure_.Check(optional->components) : optional->components.clear();
    c.SetOutput(0, Tensor::Scalar<Variant>(std::move(optional)));
  }

  Structure structure_;
  bool gives_optional_;
};

class SerializeIterator : public AsyncKernel {
 public:
  explicit SerializeIterator(const KernelSetup& setup) : policy_(setup.attrs.Int("external_state_policy")) {}

  void Start(KernelContext& c, Done done) const override {
    const auto iterator = c.Lookup<IteratorResource>(0);
    CheckExternalState(*iterator->dataset(), policy_);
    iterator->reader()->Save(
        {c.shared_step(), c.call_depth(), true}, [&c, done = std::move(done)](Outcome saved) {
          done(!saved.status.ok() ? saved.status
                                  : Capture([&] { c.SetOutput(0, EncodeState(std::move(saved.element))); }));
        });
  }

 private:
  int64_t policy_;
};

class DeserializeIterator : public AsyncKernel {
 public:
  explicit DeserializeIterator(const KernelSetup& setup) : functions_(setup.functions) {}

  void Start(KernelContext& c, Done done) const override {
    RunOnOwnThread([this, &c, iterator = c.Lookup<IteratorResource>(0), done = std::move(done)] {
      const Status status = Capture([&] { iterator->Restore(DecodeState(c, functions_, c.input(1))); });
      done(status.ok() ? status : WithPrefix(status, "Failed to restore dataset iterator from checkpoint"));
    });
  }

 private:
  FunctionRuntime* functions_;
};

// The text is opaque to clients, and of use only on the task that made it.
void ToStringHandle(KernelContext& c) {
  c.Lookup<IteratorResource>(0);
  const ResourceHandle& handle = c.handle(0);
  c.SetOutput(0, Tensor::Scalar(Cat(handle.device, "\n", handle.container, "\n", handle.name)));
}

class FromStringHandle : public Kernel {
 public:
  explicit FromStringHandle(const KernelSetup& setup)
      : expected_{setup.attrs.TypeList("output_types"), setup.attrs.Shapes("output_shapes")},
        type_name_(TypeNameFor(setup)) {
    Require(expected_.types.empty() || expected_.shapes.empty() ||
                expected_.types.size() == expected_.shapes.size(),
            "output_types and output_shapes differ in length");
  }

  void Run(KernelContext& c) const override {
    const std::vector<std::string> names = absl::StrSplit(
        WithRank(c.input(0), 0, "string_handle").scalar<std::string>(), absl::MaxSplits('\n', 2));
    Require(names.size() == 3, "Could not parse string_handle; feed what string_handle() gave on this task");
    ResourceHandle handle{names[0], names[1], names[2], std::string(type_name_), WireHash(type_name_)};
    handle.slot = c.Slot(handle);
    const std::shared_ptr<Resource> resource = handle.slot->Get();
    if (!resource) throw NotFound("iterator '", handle.name, "' does not exist; take its handle again");
    const Structure& actual = ResourceAs<IteratorResource>(resource, handle)->spec.structure;
    Structure expected = expected_;
    if (expected.types.empty()) expected.types = actual.types;
    if (expected.shapes.empty()) expected.shapes.resize(expected.types.size());
    Require(expected.shapes.size() == expected.types.size(), "the iterator has ", actual.types.size(),
            " components, but there are ", expected.shapes.size(), " output_shapes");
    expected.Check(actual);
    c.SetOutput(0, Tensor::Scalar(std::move(handle)));
  }

 private:
  Structure expected_;
  std::string_view type_name_;
};

void IteratorGetDevice(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(c.handle(0).device)); }

}  // namespace

void AddIteratorOps(OpRegistry& ops) {
  const auto typed = [](std::string_view head, std::string_view attrs = "") {
    return Cat("stateful ", head, " where ", attrs,
               "output_types: list(type), output_shapes: list(shape) => ",
               head.ends_with("output_types)") ? "{@output_shapes}" : "{}");
  };
  constexpr std::string_view kShared = "shared_name: string, container: string, ";
  constexpr std::string_view kDevices = "devices: list(string), ";
  ops.Add<NamedIterator>(typed("Iterator() -> (handle: resource)", kShared));
  ops.Add<NamedIterator>(typed("IteratorV2() -> (handle: resource)", kShared));
  ops.Add<NamedIterator>(typed("MultiDeviceIterator() -> (handle: resource)", Cat(kDevices, kShared)));
  ops.Add<OneShotIterator>(
      typed("OneShotIterator() -> (handle: resource)",
            "dataset_factory: func, container: string = '', shared_name: string = '', "));
  ops.Add<LastingAnonymousIterator>(typed("AnonymousIterator() -> (handle: resource)"));
  ops.Add<AnonymousIterator>(typed("AnonymousIteratorV2() -> (handle: resource, deleter: variant)"));
  ops.Add<AnonymousIterator>(typed("AnonymousIteratorV3() -> (handle: resource)"));
  ops.Add<AnonymousIterator>(
      typed("AnonymousMultiDeviceIterator() -> (handle: resource, deleter: variant)", kDevices));
  ops.Add<AnonymousIterator>(typed("AnonymousMultiDeviceIteratorV3() -> (handle: resource)", kDevices));

  ops.Add("stateful MakeIterator(dataset: variant, iterator: resource) -> ()", MakeIterator);
  ops.Add(
      "stateful MultiDeviceIteratorInit(dataset: variant, multi_device_iterator: resource, "
      "max_buffer_size: int64) -> (incarnation_id: int64) => {}",
      MakeIterator);
  ops.Add("stateful DeleteIterator(handle: resource, deleter: variant) -> ()", DeleteIterator);
  ops.Add(
      "stateful DeleteMultiDeviceIterator(multi_device_iterator: resource, iterators: N * resource, "
      "deleter: variant) -> () where N: int",
      DeleteIterator);

  ops.Add<GetNext>(typed("IteratorGetNext(iterator: resource) -> (components: output_types)"));
  ops.Add<GetNext>(typed("IteratorGetNextSync(iterator: resource) -> (components: output_types)"));
  ops.Add<GetNext>(typed("IteratorGetNextAsOptional(iterator: resource) -> (optional: variant)"));
  ops.Add<GetNext>(
      typed("MultiDeviceIteratorGetNextFromShard(multi_device_iterator: resource, shard_num: int32, "
            "incarnation_id: int64) -> (components: output_types)"));

  ops.Add<SerializeIterator>(
      "stateful SerializeIterator(resource_handle: resource) -> (serialized: variant) "
      "where external_state_policy: int = 0 => {?}");
  ops.Add<DeserializeIterator>(
      "stateful DeserializeIterator(resource_handle: resource, serialized: variant) -> ()");

  ops.Add("stateful IteratorToStringHandle(resource_handle: resource) -> (string_handle: string) => {}",
          ToStringHandle);
  ops.Add(
      "stateful MultiDeviceIteratorToStringHandle(multi_device_iterator: resource) "
      "-> (string_handle: string) => {}",
      ToStringHandle);
  for (const char* head :
       {"IteratorFromStringHandle(string_handle: string) -> (resource_handle: resource)",
        "IteratorFromStringHandleV2(string_handle: string) -> (resource_handle: resource)",
        "MultiDeviceIteratorFromStringHandle(string_handle: string) -> (multi_device_iterator: resource)"}) {
    ops.Add<FromStringHandle>(Cat(
        "stateful ", head, " where output_types: list(type) = [], output_shapes: list(shape) = [] => {}"));
  }
  ops.Add("stateful IteratorGetDevice(resource: resource) -> (device: string) => {}", IteratorGetDevice);
}

}  // namespace runnel::data
