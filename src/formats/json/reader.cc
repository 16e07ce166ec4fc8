#include "formats/json/reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <simdjson.h>

#include <algorithm>
#include <charconv>

#include "base/float_mode.h"
#include "formats/byte_order_mark.h"
#include "formats/json/element_type.h"

namespace runnel {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr int kMaxSkippedDepth = 100;
constexpr size_t kMaxDescribedBytes = 40;
// A thread keeps its parser for texts up to this size. It takes about six times as much.
constexpr size_t kLargestKeptParser = 64 << 10;

[[noreturn]] void ThrowMalformed(simdjson::error_code error) {
  if (error == simdjson::MEMALLOC) throw ResourceExhausted("there is no memory to read the JSON; send less");
  throw InvalidArgument("the JSON is malformed: ", simdjson::error_message(error));
}

template <class T>
T Checked(simdjson::simdjson_result<T> result) {
  if (result.error() != simdjson::SUCCESS) ThrowMalformed(result.error());
  return std::move(result).value_unsafe();
}

// std::from_chars also takes "nan(1)", ".5", "5." and "007".
bool HasJsonSpelling(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const auto is_digit = [&](size_t at) { return at < number.size() && absl::ascii_isdigit(number[at]); };
  if (!is_digit(0)) return number == "NaN" || number == "Infinity" || number == "Inf";
  size_t end = 1;
  while (number[0] != '0' && is_digit(end)) ++end;
  return end == number.size() || (number[end] == '.' ? is_digit(end + 1) : !is_digit(end));
}

std::string DecodeBase64(JsonValue& text) {
  std::string bytes;
  Require(absl::Base64Unescape(ToAbsl(text.Text()), &bytes), "the text under \"b64\" is not base64");
  return bytes;
}

}  // namespace

struct JsonValue::Cursor {
  ondemand::value value;
};

JsonValue::JsonValue(Cursor& cursor) : cursor_(cursor), token_(cursor.value.raw_json_token()) {
  while (!token_.empty() && absl::ascii_isspace(token_.back())) token_.remove_suffix(1);
}

bool JsonValue::is_integer() const {
  return !token_.empty() &&
         std::ranges::all_of(token_, [](char c) { return absl::ascii_isdigit(c) || c == '-'; });
}

std::string JsonValue::Describe() const {
  if (is_list() || is_object()) return is_list() ? "a list" : "an object";
  if (token_.empty()) return "the end of the JSON";
  return Cat(token_.substr(0, kMaxDescribedBytes), token_.size() > kMaxDescribedBytes ? "..." : "");
}

void JsonValue::ForEachItem(ItemVisitor visit) {
  if (!is_list()) throw InvalidArgument("expected a list but found ", Describe());
  for (auto item : Checked(cursor_.value.get_array())) {
    Cursor cursor{Checked<ondemand::value>(item)};
    JsonValue value(cursor);
    visit(value);
  }
}

void JsonValue::ForEachMember(MemberVisitor visit) {
  if (!is_object()) throw InvalidArgument("expected an object but found ", Describe());
  for (auto member : Checked(cursor_.value.get_object())) {
    const auto key = Checked<std::string_view>(member.unescaped_key());
    Cursor cursor{Checked<ondemand::value>(member.value())};
    JsonValue value(cursor);
    visit(key, value);
  }
}

std::string_view JsonValue::Text() {
  if (!is_text()) throw InvalidArgument("expected a string but found ", Describe());
  return Checked(cursor_.value.get_string());
}

std::string JsonValue::Bytes() {
  if (!is_object()) return std::string(Text());
  constexpr char kForm[] = "an object can stand for a string only as {\"b64\": TEXT}";
  std::string bytes;
  int members = 0;
  ForEachMember([&](std::string_view key, JsonValue& value) {
    Require(key == "b64" && ++members == 1, kForm);
    bytes = DecodeBase64(value);
  });
  Require(members == 1, kForm);
  return bytes;
}

template <class T>
T JsonValue::As() const {
  T number{};
  if constexpr (std::is_same_v<T, bool>) {
    if (is_bool()) return token_ == "true";
  } else if (HasJsonSpelling(token_)) {
    const auto [end, error] = std::from_chars(token_.begin(), token_.end(), number);
    if (end == token_.end() && error == std::errc()) return number;
    if constexpr (std::is_floating_point_v<T>) {
      // Beyond the type's range it rounds to zero or to infinity.
      if (double wide = 0; end == token_.end() && absl::SimpleAtod(ToAbsl(token_), &wide))
        return static_cast<T>(wide);
    }
  }
  throw InvalidArgument("expected a value of dtype ", kDTypeOf<T>, " but found ", Describe());
}
template bool JsonValue::As() const;
template float JsonValue::As() const;
template double JsonValue::As() const;
template int64_t JsonValue::As() const;

void JsonValue::Skip(int depth) {
  Require(depth < kMaxSkippedDepth, "the JSON nests more than ", kMaxSkippedDepth, " deep");
  if (is_list()) {
    ForEachItem([&](JsonValue& item) { item.Skip(depth + 1); });
  } else if (is_object()) {
    ForEachMember([&](std::string_view /*key*/, JsonValue& value) { value.Skip(depth + 1); });
  } else if (is_text()) {
    Text();
  } else if (!is_bool() && !is_null()) {
    As<double>();
  }
}

struct JsonDocument::Parser {
  static std::unique_ptr<Parser>& Kept() {
    thread_local std::unique_ptr<Parser> kept;
    return kept;
  }

  ondemand::parser parser;
  ondemand::document document;
};

JsonDocument::JsonDocument(std::string text) : text_(std::move(text)), parser_(std::move(Parser::Kept())) {
  if (parser_ == nullptr) parser_ = std::make_unique<Parser>();
  if (text_.starts_with(kUtf8Mark)) text_.erase(0, kUtf8Mark.size());
  const std::string_view other_encoding = ExplainByteOrderMark(text_);
  Require(other_encoding.empty(), "cannot read the JSON: ", other_encoding);
  const size_t size = text_.size();
  // The parser looks past the end, where nothing may pass for a comma or a bracket.
  text_.append(simdjson::SIMDJSON_PADDING, '\0');
  parser_->document = Checked<ondemand::document>(parser_->parser.iterate(text_.data(), size, text_.size()));
}

JsonDocument::~JsonDocument() {
  if (parser_->parser.capacity() <= kLargestKeptParser) Parser::Kept() = std::move(parser_);
}

void JsonDocument::Read(JsonValue::ItemVisitor visit) {
  const FloatMode keeps_subnormals(FloatMode::kStandard);
  ondemand::document& document = parser_->document;
  document.rewind();
  Require(!Checked(document.is_scalar()), "the JSON must be an object or a list");
  JsonValue::Cursor cursor{Checked<ondemand::value>(document.get_value())};
  JsonValue whole(cursor);
  visit(whole);
  Require(document.current_location().error() == simdjson::OUT_OF_BOUNDS,
          "the JSON is malformed: more follows its end");
}

template <class T>
void JsonTensorReader::AppendElement(JsonTensorReader& reader, JsonValue& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    reader.strings_.push_back(value.Bytes());
  } else {
    const auto element = static_cast<T>(value.As<std::conditional_t<kIsFloat16<T>, float, T>>());
    if (reader.used_ == reader.plain_.elements()) {
      Tensor larger(DType::kUInt8, {2 * reader.plain_.elements()});
      std::memcpy(larger.mutable_raw(), reader.plain_.raw(), reader.used_);
      reader.plain_ = std::move(larger);
    }
    std::memcpy(static_cast<char*>(reader.plain_.mutable_raw()) + reader.used_, &element, sizeof element);
    reader.used_ += sizeof element;
  }
}

JsonTensorReader::JsonTensorReader(DType dtype)
    : dtype_(dtype),
      append_(Dispatch<JsonTypes>(JsonElementType(dtype), []<class T>() { return &AppendElement<T>; })),
      plain_(DType::kUInt8, {Tensor::kInlineBytes}) {}

void JsonTensorReader::Add(JsonValue& value) {
  AddAt(0, value);
  ++count_;
}

void JsonTensorReader::AddBase64(JsonValue& text) {
  Require(dtype_ == DType::kString, "expected a value of dtype ", dtype_, " but found base64");
  NoteRank(0);
  strings_.push_back(DecodeBase64(text));
  ++count_;
}

void JsonTensorReader::NoteRank(size_t rank) {
  Require(rank == dims_.size(), "the lists are ragged: a scalar stands where others have a list");
  knows_rank_ = true;
}

void JsonTensorReader::AddAt(size_t depth, JsonValue& value) {
  if (!value.is_list()) {
    NoteRank(depth);
    return append_(*this, value);
  }
  if (depth == dims_.size()) {
    Require(!knows_rank_, "the lists are ragged: a list stands where others have a scalar");
    Require(depth + 1 < Shape::kMaxRank, "the lists nest more than ", Shape::kMaxRank - 1, " deep");
    dims_.push_back(-1);
  }
  int64_t size = 0;
  value.ForEachItem([&](JsonValue& item) {
    AddAt(depth + 1, item);
    ++size;
  });
  if (dims_[depth] < 0) dims_[depth] = size;
  Require(size == dims_[depth], "the lists are ragged: one has ", size, " items where another has ",
          dims_[depth], "; pad them to one length");
}

Tensor JsonTensorReader::TakeStacked() {
  Shape shape(dims_);
  shape.Insert(0, count_);
  if (HasTwoParts(dtype_) && shape.elements() > 0) {
    Require(shape.rank() > 1 && shape.back() == 2, "a complex number must be a list of its two parts");
    shape.Erase(shape.rank() - 1);
  }
  if (dtype_ != DType::kString) return plain_.View(0, {static_cast<int64_t>(used_)}).Bitcast(dtype_, shape);
  Tensor tensor(dtype_, shape);
  std::ranges::move(strings_, tensor.mutable_data<std::string>());
  tensor.CountText();
  return tensor;
}

Tensor JsonTensorReader::TakeSole() {
  Tensor tensor = TakeStacked();
  tensor.Reshape(tensor.shape().Sub(1, tensor.rank()));
  return tensor;
}

Tensor TensorFromJson(std::string_view text, DType dtype) {
  JsonTensorReader reader(dtype);
  if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  JsonDocument(Cat("[", text, "]")).Read([&](JsonValue& list) {
    list.ForEachItem([&](JsonValue& item) { reader.Add(item); });
  });
  Require(reader.count() == 1, "expected one JSON value but found ", reader.count(), "; put several in [ ]");
  return reader.TakeSole();
}

}  // namespace runnel
