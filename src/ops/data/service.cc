// The ops of the tf.data service's clients.
#include "ops/data/service.h"

#include <absl/strings/numbers.h>

#include "base/per_process.h"
#include "formats/compressed_element.h"
#include "ops/arguments.h"
#include "ops/data/graphs.h"
#include "ops/data/reader.h"

namespace runnel::data {
namespace {

struct OfferedServices {
  std::mutex mutex;
  std::vector<std::weak_ptr<DataService>> all;
};

std::shared_ptr<DataService> ServiceFor(const std::string& address, const std::string& protocol) {
  Require(!address.empty(), "address must be non-empty");
  Require(!protocol.empty(), "protocol must be non-empty");
  if (protocol != "grpc" && protocol != "grpc+local")
    throw NotFound("No credentials factory has been registered for protocol ", protocol, "; use grpc");
  OfferedServices& offered = PerProcess<OfferedServices>();
  const std::lock_guard lock(offered.mutex);
  for (const auto& weak : offered.all) {
    if (auto service = weak.lock()) return service;
  }
  throw Unimplemented("only a cluster task can call the tf.data service; run the pipeline on `runnel serve`");
}

const std::string& TextOrNone(const Attrs& attrs, std::string_view name) {
  static const std::string kNone;
  return attrs.Has(name) ? attrs.String(name) : kNone;
}

class RegisterDataset : public AsyncKernel {
 public:
  explicit RegisterDataset(const KernelSetup& setup)
      : offer_{.metadata = setup.attrs.String("metadata"),
               .element_spec = TextOrNone(setup.attrs, "element_spec"),
               .wanted_id = TextOrNone(setup.attrs, "requested_dataset_id")},
        saves_(setup.op == "DistributedSave"),
        policy_(saves_ ? 0 : setup.attrs.Int("external_state_policy")) {}

  void Start(KernelContext& c, Done done) const override {
    const auto text = [&](int index) {
      return WithRank(c.input(index), 0, "a text argument").scalar<std::string>();
    };
    const DatasetPtr dataset = Dataset::From(c.input(0));
    CheckExternalState(*dataset, policy_);
    DataService::Offer offer = offer_;
    offer.address = text(saves_ ? 2 : 1);
    offer.graph = ToGraph(c.input(0));
    offer.cardinality = dataset->cardinality;
    if (saves_) {
      Require(!(offer.snapshot_path = text(1)).empty(), "directory must be nonempty");
      Require(offer.cardinality != kInfinite, "Saving an infinite dataset is not allowed; take a part of it");
    }
    ServiceFor(offer.address, saves_ ? "grpc" : text(2))
        ->Register(offer, c.step().cancellation,
                   [&c, done = std::move(done)](const Status& status, const std::string& id) {
                     done(!status.ok() || c.num_outputs() == 0 ? status : Capture([&] { SetId(c, id); }));
                   });
  }

 private:
  static void SetId(KernelContext& c, const std::string& id) {
    int64_t number = 0;
    const bool is_text = c.output_dtype(0) == DType::kString;
    Require(is_text || absl::SimpleAtoi(id, &number), "the dataset's id '", id, "' is no number");
    c.SetOutput(0, is_text ? Tensor::Scalar(id) : Tensor::Scalar(number));
  }

  DataService::Offer offer_;
  bool saves_;
  int64_t policy_;
};

Opener FromService(Dataset& dataset) {
  const Attrs& attrs = dataset.attrs();
  const bool may_coordinate = dataset.recipe.op != "DataServiceDataset";
  const DataService::Job job{.address = dataset.Text(2, "address"),
                             .dataset_id = dataset.recipe.op.ends_with("V4")
                                               ? dataset.Text(0, "dataset_id")
                                               : Cat(dataset.Int(0, "dataset_id")),
                             .processing_mode = dataset.Text(1, "processing_mode"),
                             .name = dataset.Text(4, "job_name"),
                             .target_workers = attrs.String("target_workers"),
                             .cross_trainer_cache = attrs.String("cross_trainer_cache_options"),
                             .consumer = may_coordinate ? dataset.Int(5, "consumer_index") : -1,
                             .consumers = may_coordinate ? dataset.Int(6, "num_consumers") : -1,
                             .most_requests = dataset.Int(-2, "max_outstanding_requests") == kAutotune
                                                  ? kAutotune
                                                  : dataset.Positive(-2, "max_outstanding_requests"),
                             .refresh_ms = attrs.Int("task_refresh_interval_hint_ms"),
                             .uncompresses = attrs.Has("uncompress") && attrs.Bool("uncompress")};
  if (job.consumers >= 0) dataset.cardinality = kInfinite;
  const std::string protocol = dataset.Text(3, "protocol");
  ServiceFor(job.address, protocol);
  return [job, protocol, passes = std::make_shared<std::atomic<int64_t>>(0)] {
    DataService::Job pass = job;
    pass.repetition = (*passes)++;
    return ServiceFor(job.address, protocol)->Read(pass);
  };
}

void Compress(KernelContext& c) {
  Element components;
  for (int index = 0; index < c.num_inputs(); ++index) components.push_back(c.input(index));
  c.SetOutput(0,
              Tensor::Scalar(DecodeVariant({std::string(kCompressedElement), CompressElement(components)})));
}

void Uncompress(KernelContext& c) {
  const Variant& value = WithRank(c.input(0), 0, "compressed").scalar<Variant>();
  const EncodedVariant encoded =
      value != nullptr && !Dataset::Is(c.input(0)) ? value->Encode() : EncodedVariant();
  Require(encoded.type_name == kCompressedElement,
          "Input does not contain a compressed element; make it with CompressElement");
  Element components = UncompressElement(encoded.metadata);
  if (std::ssize(components) != c.num_outputs())
    throw FailedPrecondition("Expected ", c.num_outputs(), " outputs from uncompress, but got ",
                             components.size());
  for (int index = 0; index < c.num_outputs(); ++index) {
    if (components[index].dtype() != c.output_dtype(index))
      throw FailedPrecondition("Expected a tensor of type ", c.output_dtype(index),
                               " but got a tensor of type ", components[index].dtype());
    c.SetOutput(index, std::move(components[index]));
  }
}

}  // namespace

void OfferDataService(const std::shared_ptr<DataService>& service) {
  OfferedServices& offered = PerProcess<OfferedServices>();
  const std::lock_guard lock(offered.mutex);
  std::erase_if(offered.all, [](const auto& weak) { return weak.expired(); });
  offered.all.push_back(service);
}

void AddServiceOps(OpRegistry& ops) {
  constexpr std::string_view kRegister =
      "(dataset: variant, address: string, protocol: string) -> (dataset_id: ";
  constexpr std::string_view kOffer =
      ") where external_state_policy: int, element_spec: string = '', metadata: string = ''";
  ops.Add<RegisterDataset>(Cat("stateful RegisterDataset", kRegister, "int64", kOffer, " => {}"));
  ops.Add<RegisterDataset>(Cat("stateful RegisterDatasetV2", kRegister, "string", kOffer,
                               ", requested_dataset_id: string = '' => {}"));
  ops.Add<RegisterDataset>(
      "stateful DistributedSave(dataset: variant, directory: string, address: string) -> () where metadata: "
      "string = ''");
  for (const int version : {1, 2, 3, 4}) {
    AddDataset<FromService>(
        ops,
        Cat("DataServiceDataset", version > 1 ? Cat("V", version) : "",
            "(dataset_id: ", version > 3 ? "string" : "int64",
            ", processing_mode: string, address: string, protocol: string, job_name: string, ",
            version > 1 ? "consumer_index: int64, num_consumers: int64, " : "",
            "max_outstanding_requests: int64, iteration_counter: resource)"),
        {kTyped, version > 2 ? "uncompress: bool = false, uncompress_fn: func, " : "",
         "task_refresh_interval_hint_ms: int = -1, data_transfer_protocol: string = '', "
         "target_workers: string = 'AUTO', cross_trainer_cache_options: string = ''"});
  }
  ops.Add(
      "CompressElement(components: input_types) -> (compressed: variant) where input_types: list(type) => {}",
      Compress);
  ops.Add(
      "UncompressElement(compressed: variant) -> (components: output_types) where output_types: list(type), "
      "output_shapes: list(shape) => {@output_shapes}",
      Uncompress);
}

}  // namespace runnel::data
