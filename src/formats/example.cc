#include "formats/example.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/memory_limit.h"
#include "proto/example.pb.h"

namespace runnel {
namespace {

DType DTypeOf(const proto::Feature& feature) {
  if (feature.has_float_list()) return DType::kFloat;
  if (feature.has_int64_list()) return DType::kInt64;
  return feature.has_bytes_list() ? DType::kString : DType::kInvalid;
}

class ColumnBuilder {
 public:
  explicit ColumnBuilder(const FeatureRequest& request) : request_(request) {
    Require(
        request.dtype == DType::kFloat || request.dtype == DType::kInt64 || request.dtype == DType::kString,
        "feature '", request.key, "' is asked for as ", request.dtype, "; use float, int64 or string");
  }

  void Add(const proto::Feature* feature) {
    const DType dtype = feature != nullptr ? DTypeOf(*feature) : DType::kInvalid;
    if (dtype == DType::kInvalid) return counts_.push_back(FeatureColumn::kAbsent);
    Require(dtype == request_.dtype, "Data types don't match: feature '", request_.key, "' of example ",
            request_.is_list ? steps_.size() : counts_.size(), " holds ", dtype, " values, not ",
            request_.dtype);
    if (dtype == DType::kFloat) Append(feature->float_list().value(), floats_);
    if (dtype == DType::kInt64) Append(feature->int64_list().value(), ints_);
    if (dtype == DType::kString) Append(feature->bytes_list().value(), strings_);
  }

  void Add(const proto::FeatureList* list) {
    if (list != nullptr) {
      for (const proto::Feature& step : list->feature()) Add(&step);
    }
    steps_.push_back(list != nullptr ? list->feature_size() : FeatureColumn::kAbsent);
  }

  FeatureColumn Finish() {
    if (request_.dtype == DType::kFloat) return Finish(floats_);
    return request_.dtype == DType::kInt64 ? Finish(ints_) : Finish(strings_);
  }

 private:
  template <class List, class T>
  void Append(const List& list, CountedVector<T>& values) {
    if constexpr (std::is_same_v<T, std::string>) {
      for (const std::string& text : list) text_.AddText(text.size());
    }
    values.insert(values.end(), list.begin(), list.end());
    counts_.push_back(list.size());
  }

  template <class T>
  FeatureColumn Finish(CountedVector<T>& values) {
    Tensor tensor(request_.dtype, {static_cast<int64_t>(values.size())});
    std::move(values.begin(), values.end(), tensor.mutable_data<T>());
    values = CountedVector<T>();
    text_ = MemoryCharge();
    tensor.CountText();
    return {std::move(tensor), std::move(counts_), std::move(steps_), request_.is_list};
  }

  const FeatureRequest& request_;
  CountedVector<float> floats_;
  CountedVector<int64_t> ints_;
  CountedVector<std::string> strings_;
  // Several requests may name one feature, and each gets a copy.
  MemoryCharge text_;
  std::vector<int64_t> counts_;
  std::vector<int64_t> steps_;
};

// The columns that are filled from one of a record's maps, whose values are of type Value.
template <class Value>
class MapReader {
 public:
  void Want(const std::string& key, ColumnBuilder& builder) {
    builders_.emplace_back(&builder, &found_[key]);
  }

  template <class Entries>
  void Read(const Entries& entries) {
    for (auto& entry : found_) entry.second = nullptr;
    for (const auto& entry : entries) {
      if (const auto wanted = found_.find(entry.key()); wanted != found_.end())
        wanted->second = &entry.value();
    }
    for (auto& [builder, value] : builders_) builder->Add(*value);
  }

 private:
  std::unordered_map<std::string_view, const Value*> found_;
  std::vector<std::pair<ColumnBuilder*, const Value**>> builders_;
};

template <class Record>
std::vector<FeatureColumn> Parse(std::span<const std::string> records,
                                 const std::vector<FeatureRequest>& requests, std::string_view kind) {
  std::vector<ColumnBuilder> builders(requests.begin(), requests.end());
  MapReader<proto::Feature> features;
  MapReader<proto::FeatureList> lists;
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].is_list ? lists.Want(requests[i].key, builders[i])
                        : features.Want(requests[i].key, builders[i]);
  }
  Record record;  // Reused, and its memory with it.
  for (size_t i = 0; i < records.size(); ++i) {
    Require(record.ParseFromString(records[i]), "Could not parse example input: example ", i,
            " is not a serialised ", kind);
    if constexpr (std::is_same_v<Record, proto::Example>) {
      features.Read(record.features().feature());
    } else {
      features.Read(record.context().feature());
      lists.Read(record.feature_lists().feature_list());
    }
  }
  std::vector<FeatureColumn> columns;
  columns.reserve(builders.size());
  for (ColumnBuilder& builder : builders) columns.push_back(builder.Finish());
  return columns;
}

}  // namespace

std::vector<FeatureColumn> ParseExamples(std::span<const std::string> records,
                                         const std::vector<FeatureRequest>& requests) {
  return Parse<proto::Example>(records, requests, "tf.Example");
}

std::vector<FeatureColumn> ParseSequenceExamples(std::span<const std::string> records,
                                                 const std::vector<FeatureRequest>& requests) {
  return Parse<proto::SequenceExample>(records, requests, "tf.SequenceExample");
}

}  // namespace runnel
