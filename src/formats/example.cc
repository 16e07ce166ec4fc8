#include "formats/example.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/memory_limit.h"
#include "formats/wire.h"

namespace runnel {
namespace {

// Calls `visit` with each sized field `number` of a message.
template <class Visit>
void ForEachSized(std::string_view message, uint32_t number, const Visit& visit) {
  while (!message.empty()) {
    const WireField field = TakeWireField(message);
    if (field.number == number && field.type == WireType::kSized) visit(field.bytes);
  }
}

// What is wrong with a record that is well formed.
struct WrongFeatureType {
  DType found;
  size_t step;
};

class ColumnBuilder {
 public:
  ColumnBuilder(const FeatureRequest& request, size_t records) : request_(request) {
    Require(
        request.dtype == DType::kFloat || request.dtype == DType::kInt64 || request.dtype == DType::kString,
        "feature '", request.key, "' is asked for as ", request.dtype, "; use float, int64 or string");
    counts_.reserve(records);
  }

  // A Feature or a FeatureList, or null if the record has none under the key.
  void Add(const std::string_view* value) {
    if (!request_.is_list) return AddFeature(value != nullptr ? *value : std::string_view());
    const size_t before = counts_.size();
    if (value != nullptr)
      ForEachSized(*value, 1, [&](std::string_view step) { AddFeature(step, counts_.size() - before); });
    steps_.push_back(value != nullptr ? static_cast<int64_t>(counts_.size() - before)
                                      : FeatureColumn::kAbsent);
  }

  FeatureColumn Finish() {
    if (request_.dtype == DType::kFloat) return Finish<float>(floats_);
    if (request_.dtype == DType::kInt64) return Finish<int64_t>(ints_);
    // Several requests may name one feature, and each gets a copy.
    double bytes = 0;
    for (const std::string_view text : strings_) bytes += static_cast<double>(text.size());
    CheckRoomFor(bytes);
    return Finish<std::string>(strings_);
  }

 private:
  size_t size() const { return floats_.size() + ints_.size() + strings_.size(); }

  void AddFeature(std::string_view feature, size_t step = 0) {
    constexpr DType kKinds[] = {DType::kString, DType::kFloat, DType::kInt64};
    const size_t before = size();
    bool is_present = false;
    while (!feature.empty()) {
      const WireField list = TakeWireField(feature);
      if (list.number > std::size(kKinds) || list.type != WireType::kSized) continue;
      if (kKinds[list.number - 1] != request_.dtype) throw WrongFeatureType{kKinds[list.number - 1], step};
      is_present = true;
      for (std::string_view rest = list.bytes; !rest.empty();) {
        if (const WireField field = TakeWireField(rest); field.number == 1) AddValues(field);
      }
    }
    counts_.push_back(is_present ? static_cast<int64_t>(size() - before) : FeatureColumn::kAbsent);
  }

  // Numbers come packed or one by one.
  void AddValues(WireField field) {
    if (request_.dtype == DType::kString) {
      if (field.type == WireType::kSized) strings_.push_back(field.bytes);
    } else if (request_.dtype == DType::kInt64) {
      if (field.type == WireType::kVarint) ints_.push_back(static_cast<int64_t>(field.value));
      while (field.type == WireType::kSized && !field.bytes.empty())
        ints_.push_back(static_cast<int64_t>(TakeWireNumber(field.bytes, WireType::kVarint)));
    } else if (field.type == WireType::kFixed32) {
      floats_.push_back(std::bit_cast<float>(static_cast<uint32_t>(field.value)));
    } else if (field.type == WireType::kSized) {
      Require(field.bytes.size() % sizeof(float) == 0, "a list of floats is cut short");
      const size_t first = floats_.size();
      floats_.resize(first + field.bytes.size() / sizeof(float));
      field.bytes.copy(reinterpret_cast<char*>(floats_.data() + first), field.bytes.size());
    }
  }

  template <class T, class Values>
  FeatureColumn Finish(Values& values) {
    Tensor tensor(request_.dtype, {std::ssize(values)});
    std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
    values = Values();
    tensor.CountText();
    return {std::move(tensor), std::move(counts_), std::move(steps_), request_.is_list, request_.key};
  }

  const FeatureRequest& request_;
  CountedVector<float> floats_;
  CountedVector<int64_t> ints_;
  // They point into the records.
  CountedVector<std::string_view> strings_;
  std::vector<int64_t> counts_;
  std::vector<int64_t> steps_;
};

// Finds the wanted entries in one of a record's maps. The last entry for a key counts.
class MapReader {
 public:
  // Returns the key's number for Find.
  int Want(std::string_view key) {
    const int slot = slots_.try_emplace(key, std::ssize(found_)).first->second;
    found_.resize(slots_.size());
    return slot;
  }

  void Clear() { std::ranges::fill(found_, std::nullopt); }

  void Read(std::string_view map) {
    size_t position = 0;
    ForEachSized(map, 1, [&](std::string_view entry) {
      std::string_view key;
      std::string_view value;
      while (!entry.empty()) {
        const WireField field = TakeWireField(entry);
        if (field.type == WireType::kSized && field.number <= 2)
          (field.number == 1 ? key : value) = field.bytes;
      }
      if (const int slot = SlotOf(key, position++); slot >= 0) found_[slot] = value;
    });
  }

  const std::string_view* Find(int slot) const { return found_[slot] ? &*found_[slot] : nullptr; }

 private:
  // The records of a file mostly have their keys in one order, which saves hashing them.
  int SlotOf(std::string_view key, size_t position) {
    if (position < last_order_.size() && last_order_[position].first == key)
      return last_order_[position].second;
    const auto wanted = slots_.find(key);
    const int slot = wanted != slots_.end() ? wanted->second : -1;
    if (position == last_order_.size()) last_order_.emplace_back();
    last_order_[position] = {key, slot};
    return slot;
  }

  absl::flat_hash_map<std::string_view, int, std::hash<std::string_view>> slots_;
  std::vector<std::optional<std::string_view>> found_;
  std::vector<std::pair<std::string_view, int>> last_order_;
};

// An Example has the layout of a SequenceExample with no feature lists.
std::vector<FeatureColumn> ParseRecords(std::span<const std::string> records,
                                        const std::vector<FeatureRequest>& requests,
                                        std::span<const std::string> names, bool has_lists) {
  MapReader maps[2];
  std::vector<ColumnBuilder> builders;
  absl::InlinedVector<int, 16> slots;
  builders.reserve(requests.size());
  for (const FeatureRequest& request : requests) {
    builders.emplace_back(request, records.size());
    slots.push_back(maps[request.is_list ? 1 : 0].Want(request.key));
  }
  for (size_t row = 0; row < records.size(); ++row) {
    size_t column = 0;
    try {
      for (MapReader& map : maps) map.Clear();
      for (std::string_view rest = records[row]; !rest.empty();) {
        const WireField field = TakeWireField(rest);
        if (field.type == WireType::kSized && field.number <= (has_lists ? 2 : 1))
          maps[field.number - 1].Read(field.bytes);
      }
      for (; column < builders.size(); ++column)
        builders[column].Add(maps[requests[column].is_list ? 1 : 0].Find(slots[column]));
    } catch (const WrongFeatureType& wrong) {
      const FeatureRequest& request = requests[column];
      throw InvalidArgument(
          RecordName(names, row), request.is_list ? ", Feature list: " : ", Key: ", request.key,
          ", Index: ", request.is_list ? wrong.step : row,
          ".  Data types don't match. Expected type: ", request.dtype, ", but it holds ", wrong.found);
    } catch (const Error& error) {
      if (error.code() != Code::kInvalidArgument) throw;
      throw InvalidArgument("Could not parse example input: example ", row, " is not a serialised ",
                            has_lists ? "tf.SequenceExample" : "tf.Example");
    }
  }
  std::vector<FeatureColumn> columns;
  columns.reserve(builders.size());
  for (ColumnBuilder& builder : builders) columns.emplace_back(builder.Finish()).names = names;
  return columns;
}

}  // namespace

std::string RecordName(std::span<const std::string> names, int64_t row) {
  return row < std::ssize(names) && !names[row].empty() ? Cat("Name: ", names[row]) : Cat("Example ", row);
}

std::vector<FeatureColumn> ParseExamples(std::span<const std::string> records,
                                         const std::vector<FeatureRequest>& requests,
                                         std::span<const std::string> names) {
  return ParseRecords(records, requests, names, false);
}

std::vector<FeatureColumn> ParseSequenceExamples(std::span<const std::string> records,
                                                 const std::vector<FeatureRequest>& requests,
                                                 std::span<const std::string> names) {
  return ParseRecords(records, requests, names, true);
}

}  // namespace runnel
