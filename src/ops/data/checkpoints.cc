#include "ops/data/checkpoints.h"

#include <future>

#include "formats/compressed_element.h"
#include "ops/data/graphs.h"

namespace runnel::data {
namespace {

constexpr std::string_view kStateVariant = "tensorflow::Iterator";
// In the form of TensorFlow's own lists of keys.
constexpr std::string_view kStateVersion = "Runnel@@1";

Tensor AwaitDataset(KernelContext& c, FunctionRuntime* functions, const std::string& graph) {
  const auto made = std::make_shared<std::promise<Outcome>>();
  FromGraph(c, functions, graph, [made](Status status, Element results) {
    made->set_value({Pull::kElement, std::move(status), std::move(results)});
  });
  Element results;
  made->get_future().get().HandOver(results);
  return results.at(0);
}

}  // namespace

// A last tensor lists the places of the datasets, which are stored as graphs.
Tensor EncodeState(Element flat) {
  std::vector<int64_t> places;
  for (int64_t place = 0; place < std::ssize(flat); ++place) {
    const Tensor& value = flat[place];
    if (value.dtype() != DType::kVariant || value.elements() == 0 || !Dataset::Is(value.View(0, {})))
      continue;
    flat[place] = Tensor::Scalar(ToGraph(value));
    places.push_back(place);
  }
  flat.push_back(Tensor::Vector(places));
  return Tensor::Vector<Variant>(
      {DecodeVariant({std::string(kStateVariant), std::string(kStateVersion), std::move(flat)})});
}

Element DecodeState(KernelContext& c, FunctionRuntime* functions, const Tensor& encoded) {
  const std::span<const Variant> parts = encoded.span<Variant>();
  EncodedVariant state = !parts.empty() && parts[0] != nullptr ? parts[0]->Encode() : EncodedVariant();
  Require(state.type_name == kStateVariant, "the tensor holds no iterator; pass what SerializeIterator gave");
  if (state.metadata != kStateVersion) {
    throw Unimplemented(
        "the iterator was saved by a stock task, whose buffers are not Runnel's; restore the checkpoint "
        "without it, or keep this iterator on a stock task");
  }
  Element flat = std::move(state.tensors);
  // A stock task compresses what it carries.
  if (flat.size() == 1 && flat[0].dtype() == DType::kVariant && flat[0].scalar<Variant>() != nullptr)
    flat = UncompressElement(flat[0].scalar<Variant>()->Encode().metadata);
  State::Check(!flat.empty());
  const std::vector<int64_t> places = flat.back().ToInts();
  flat.pop_back();
  for (const int64_t place : places) {
    State::Check(place >= 0 && place < std::ssize(flat));
    flat[place] = AwaitDataset(c, functions, flat[place].scalar<std::string>());
  }
  return flat;
}

}  // namespace runnel::data
