#pragma once

// JSON that is read once, from front to back, with no tree in between. NaN, Infinity and -Infinity count as
// numbers. Everything here throws INVALID_ARGUMENT for malformed text, or a value of another kind.

#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory_limit.h"
#include "tensor/tensor.h"

namespace runnel {

// A value that a visitor is given. It may be read once, and only during that call. If it is left unread it is
// passed over, and only its brackets are checked.
class JsonValue {
 public:
  using ItemVisitor = absl::FunctionRef<void(JsonValue& item)>;
  using MemberVisitor = absl::FunctionRef<void(std::string_view key, JsonValue& value)>;

  // None of these reads the value.
  bool is_list() const { return token_.starts_with('['); }
  bool is_object() const { return token_.starts_with('{'); }
  bool is_text() const { return token_.starts_with('"'); }
  bool is_bool() const { return token_ == "true" || token_ == "false"; }
  bool is_null() const { return token_ == "null"; }
  // A number with no fraction and no exponent.
  bool is_integer() const;
  // For a message: "a list", or the start of a scalar.
  std::string Describe() const;

  void ForEachItem(ItemVisitor visit);
  void ForEachMember(MemberVisitor visit);
  // Valid until the document is read again.
  std::string_view Text();
  // Of a text, or of {"b64": TEXT}.
  std::string Bytes();
  // T is bool, float, double or an integer type, whose range the value must fit.
  template <class T>
  T As() const;
  // Reads a value that is not needed, to check it.
  void Skip(int depth = 0);

 private:
  friend class JsonDocument;
  struct Cursor;

  explicit JsonValue(Cursor& cursor);

  Cursor& cursor_;
  std::string_view token_;
};

class JsonDocument {
 public:
  // A byte-order mark is ignored.
  explicit JsonDocument(std::string text);
  ~JsonDocument();

  // The whole must be a list or an object. Each call starts again from the front.
  void Read(JsonValue::ItemVisitor visit);
  void ForEachMember(JsonValue::MemberVisitor visit) {
    Read([&](JsonValue& whole) { whole.ForEachMember(visit); });
  }

 private:
  struct Parser;

  std::string text_;
  std::unique_ptr<Parser> parser_;
};

// Gathers values of one shape, each a scalar or nested lists. A complex number is a list of its two parts,
// and a string is a text or {"b64": TEXT}.
class JsonTensorReader {
 public:
  // Throws UNIMPLEMENTED for a dtype that JSON cannot hold.
  explicit JsonTensorReader(DType dtype);

  void Add(JsonValue& value);
  // Adds a scalar from the value of a "b64" member.
  void AddBase64(JsonValue& text);
  int64_t count() const { return count_; }

  // The values, along a new first axis.
  Tensor TakeStacked();
  // Precondition: there is one value.
  Tensor TakeSole();

 private:
  void AddAt(size_t depth, JsonValue& value);
  void NoteRank(size_t rank);
  template <class T>
  static void AppendElement(JsonTensorReader& reader, JsonValue& value);

  DType dtype_;
  void (*append_)(JsonTensorReader&, JsonValue&);
  int64_t count_ = 0;
  // A size is negative until the first list at its depth ends.
  std::vector<int64_t> dims_;
  bool knows_rank_ = false;
  // The first `used_` bytes are plain elements.
  Tensor plain_;
  size_t used_ = 0;
  CountedVector<std::string> strings_;
};

// All of `text`, which may also be a bare scalar.
Tensor TensorFromJson(std::string_view text, DType dtype);

}  // namespace runnel
