#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/signature.h"

namespace runnel {
namespace {

constexpr std::pair<std::string_view, bool OpTraits::*> kTraitNames[] = {
    {"identity", &OpTraits::identity},
    {"forwards", &OpTraits::forwards},
    {"reshapes", &OpTraits::reshapes},
    {"routes", &OpTraits::routes},
    {"shares_input", &OpTraits::shares_input},
    {"constant", &OpTraits::constant},
    {"reads_shape", &OpTraits::reads_shape},
    {"expands", &OpTraits::expands},
    {"elementwise", &OpTraits::elementwise},
    {"broadcasts", &OpTraits::broadcasts},
    {"partial", &OpTraits::partial},
    {"commutative", &OpTraits::commutative},
    {"involution", &OpTraits::involution},
    {"idempotent", &OpTraits::idempotent},
    {"cheap", &OpTraits::cheap},
    {"fake_quantization", &OpTraits::fake_quantization},
    {"placeholder", &OpTraits::placeholder},
    {"variable", &OpTraits::variable},
    {"declares_shape", &OpTraits::declares_shape},
    {"hides_state", &OpTraits::hides_state},
    {"reads_state", &OpTraits::reads_state},
    {"transient", &OpTraits::transient},
    {"updates_state", &OpTraits::updates_state},
    {"writes_input", &OpTraits::writes_input},
    {"collective", &OpTraits::collective}};

void AddImpliedTraits(OpTraits& op) {
  op.shares_input |= op.identity || op.forwards || op.reshapes || op.routes;
  op.elementwise |= op.broadcasts;
  op.cheap |= op.elementwise || op.identity || op.reshapes;
  op.declares_shape |= op.placeholder || op.variable;
  op.hides_state |= op.writes_input;
  op.reads_state |= op.variable;
  op.transient |= op.reads_state;
}

class SignatureParser {
 public:
  explicit SignatureParser(std::string_view text) : text_(text), rest_(text) {}

  Signature Parse() {
    Signature signature;
    for (signature.name = Word(); rest_.starts_with(' '); signature.name = Word())
      Flag(signature, signature.name) = true;
    AddImpliedTraits(signature.traits);
    Sequence("(", ")", [&] { signature.inputs.push_back(Arg()); });
    Expect("->");
    Sequence("(", ")", [&] { signature.outputs.push_back(Arg()); });
    if (Accept("where")) {
      do {
        signature.attrs.push_back(Attribute());
      } while (Accept(","));
    }
    if (signature.traits.elementwise) signature.shape_formula = signature.traits.broadcasts ? "{a|b}" : "{a}";
    if (Accept("=> ")) signature.shape_formula = std::exchange(rest_, "");
    if (!rest_.empty()) Fail("the end");
    for (ArgSpec& arg : signature.inputs) ResolveType(arg, signature.attrs);
    for (ArgSpec& arg : signature.outputs) ResolveType(arg, signature.attrs);
    return signature;
  }

 private:
  [[noreturn]] void Fail(std::string_view expected) const {
    throw Internal("bad op signature '", text_, "': expected ", expected, " at '", rest_, "'");
  }

  void SkipSpaces() { rest_ = ToStd(absl::StripLeadingAsciiWhitespace(ToAbsl(rest_))); }

  bool Accept(std::string_view token) {
    SkipSpaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void Expect(std::string_view token) {
    if (!Accept(token)) Fail(token);
  }

  template <class Item>
  void Sequence(std::string_view open, std::string_view close, const Item& item) {
    Expect(open);
    if (Accept(close)) return;
    do {
      item();
    } while (Accept(","));
    Expect(close);
  }

  // A name or a number.
  std::string Word() {
    SkipSpaces();
    const size_t length = std::min(rest_.find_first_of(" \n,:()[]*="), rest_.size());
    if (length == 0) Fail("a word");
    std::string word(rest_.substr(0, length));
    rest_.remove_prefix(length);
    return word;
  }

  bool& Flag(Signature& signature, std::string_view word) const {
    if (word == "stateful") return signature.is_stateful;
    for (const auto& [name, trait] : kTraitNames) {
      if (name == word) return signature.traits.*trait;
    }
    Fail(Cat("a trait in place of '", word, "'"));
  }

  // The type is left in type_attr until the attributes are known.
  ArgSpec Arg() {
    ArgSpec arg;
    arg.name = Word();
    Expect(":");
    arg.is_ref = Accept("ref ");
    arg.type_attr = Word();
    if (Accept("*")) arg.number_attr = std::exchange(arg.type_attr, Word());
    return arg;
  }

  void ResolveType(ArgSpec& arg, const std::vector<AttrSpec>& attrs) const {
    for (const AttrSpec& attr : attrs) {
      if (attr.name != arg.type_attr) continue;
      if (attr.kind == "list(type)") std::swap(arg.type_list_attr, arg.type_attr);
      return;
    }
    arg.type = Type(std::exchange(arg.type_attr, ""));
  }

  AttrSpec Attribute() {
    AttrSpec attr;
    attr.name = Word();
    Expect(":");
    const bool is_list = Accept("list(");
    const std::string kind = Word();
    if (is_list) Expect(")");
    attr.kind = is_list ? Cat("list(", kind, ")") : kind;
    if (Accept("= ")) attr.default_value = is_list ? ListValue(kind) : Value(kind);
    return attr;
  }

  Attr Value(std::string_view kind) {
    if (kind == "int") return Integer();
    if (kind == "float") return Real();
    if (kind == "bool") return Boolean();
    if (kind == "string") return Quoted();
    if (kind == "type") return Type(Word());
    if (kind == "tensor") return Bytes();
    if (kind != "shape") Fail("no default for this kind");
    return ShapeValue();
  }

  Attr ListValue(std::string_view kind) {
    AttrList list;
    Sequence("[", "]", [&] {
      if (kind == "float") return list.floats.push_back(Real());
      if (kind != "int") Fail("an empty list");
      list.ints.push_back(Integer());
    });
    return list;
  }

  int64_t Integer() {
    int64_t value = 0;
    if (!absl::SimpleAtoi(Word(), &value)) Fail("an integer");
    return value;
  }

  float Real() {
    float value = 0;
    if (!absl::SimpleAtof(Word(), &value)) Fail("a number");
    return value;
  }

  bool Boolean() {
    if (Accept("true")) return true;
    Expect("false");
    return false;
  }

  std::string Quoted() {
    Expect("'");
    const size_t length = rest_.find('\'');
    std::string value;
    if (length == std::string_view::npos || !absl::CUnescape(ToAbsl(rest_.substr(0, length)), &value)) {
      Fail("a quoted string");
    }
    rest_.remove_prefix(length + 1);
    return value;
  }

  DType Type(std::string_view name) const {
    if (name == "invalid") return DType::kInvalid;
    const std::optional<DType> dtype = ParseDType(name);
    if (!dtype) Fail(Cat("a dtype or a type attribute in place of '", name, "'"));
    return *dtype;
  }

  // The only tensor that is any op's default is a colour.
  Tensor Bytes() {
    std::vector<uint8_t> bytes;
    Sequence("[", "]", [&] { bytes.push_back(static_cast<uint8_t>(Integer())); });
    return Tensor::Vector(bytes);
  }

  PartialShape ShapeValue() {
    if (Accept("unknown")) return {};
    std::vector<int64_t> dims;
    Sequence("[", "]", [&] { dims.push_back(Integer()); });
    return PartialShape(std::move(dims));
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Signature ParseSignature(std::string_view text) { return SignatureParser(text).Parse(); }

}  // namespace runnel
