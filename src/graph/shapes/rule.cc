#include "graph/shapes/rule.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

namespace runnel {
namespace {

int64_t ReadNumber(absl::string_view text, int64_t if_empty) {
  int64_t number = if_empty;
  if (!text.empty() && !absl::SimpleAtoi(text, &number))
    throw Internal("a shape formula has '", text, "' for a number");
  return number;
}

// The input that a letter stands for. In a list, it is the one at the output's own `position`.
int InputNamed(const ShapeContext& c, char letter, int64_t position) {
  int index = 0;
  for (int argument = 0; argument < letter - 'a'; ++argument)
    index += ArgLength(c.signature.inputs.at(argument), c.attrs());
  return position > 0 && ArgLength(c.signature.inputs.at(letter - 'a'), c.attrs()) > 1 ? index + position
                                                                                       : index;
}

// The sizes that an attribute gives. From a list of shapes, the one at `position`.
Sizes AttrSizes(const Attrs& attrs, std::string_view name, int64_t position) {
  const Attr* attr = attrs.Find(name);
  if (const auto* size = std::get_if<int64_t>(attr)) return {std::max(*size, kUnknown)};
  return DimsOf(Declared(std::get_if<AttrList>(attr) != nullptr ? attrs.Shapes(name).at(position)
                                                                : attrs.ShapeValue(name)));
}

// Empty for an unknown rank, which is too common to be worth an exception.
std::optional<Sizes> EvaluateTerm(absl::string_view term, const ShapeContext& c, int64_t position) {
  if (term == "...") return std::nullopt;
  if (term == "?") return Sizes{kUnknown};
  if (absl::ascii_isdigit(term[0])) return Sizes{ReadNumber(term, 0)};
  if (term[0] == '@') return AttrSizes(c.attrs(), ToStd(term.substr(1)), position);
  const char sign = absl::ascii_isalpha(term[0]) ? ' ' : term[0];
  term.remove_prefix(sign == ' ' ? 0 : 1);
  const int input = InputNamed(c, term[0], position);
  const std::vector<absl::string_view> ends = absl::StrSplit(term.substr(1), absl::ByAnyChar("[:]"));
  const bool is_one_axis = ends.size() == 3;
  const bool is_known =
      sign == '*' || (sign == '~' ? c.input(input).contents : c.input(input).shape).known_rank;
  if (!is_known && (sign == '#' || is_one_axis)) return Sizes{kUnknown};
  if (!is_known) return std::nullopt;
  Sizes sizes = sign == '*'   ? c.Spelled(input)
                : sign == '~' ? DimsOf(c.input(input).contents)
                              : c.Dims(input);
  if (is_one_axis) return Sizes{sizes[NormalizeAxis(ReadNumber(ends[1], 0), std::ssize(sizes))]};
  if (ends.size() > 1) sizes = Part(sizes, ReadNumber(ends[1], 0), ReadNumber(ends[2], INT64_MAX));
  return sign == '#' ? Sizes{std::ssize(sizes)} : sign == '?' ? Sizes(sizes.size(), kUnknown) : sizes;
}

PartialShape EvaluateShape(absl::string_view text, const ShapeContext& c, int64_t position) {
  Sizes sizes;
  for (const absl::string_view terms : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    Sizes joint;
    for (const absl::string_view term : absl::StrSplit(terms, '|')) {
      std::optional<Sizes> axes = EvaluateTerm(term, c, position);
      if (!axes) return {};
      joint = Broadcast(std::move(joint), std::move(*axes));
    }
    sizes = std::move(sizes) + joint;
  }
  return PartialShape(std::move(sizes));
}

}  // namespace

Sizes DimsOf(const PartialShape& shape) {
  if (!shape.known_rank) throw NotKnown();
  return shape.dims;
}

PartialShape Declared(PartialShape shape) {
  for (int64_t& size : shape.dims) size = std::max(size, kUnknown);
  return shape;
}

Sizes ShapeContext::Dims(int index) const { return DimsOf(input(index).shape); }

Sizes ShapeContext::Ints(int index) const {
  if (!input(index).elements) throw NotKnown();
  Sizes values;
  for (const std::optional<int64_t> element : *input(index).elements) {
    if (!element || IsSymbol(*element)) throw NotKnown();
    values.push_back(*element);
  }
  return values;
}

int64_t ShapeContext::Int(int index) const { return Ints(index).at(0); }

Sizes ShapeContext::Spelled(int index) const {
  if (!input(index).elements) {
    const int64_t rank = Product(Dims(index));
    if (rank < 0 || rank > Shape::kMaxRank) throw NotKnown();
    Sizes unknown(rank, kUnknown);
    return unknown;
  }
  Sizes sizes;
  for (const std::optional<int64_t> element : *input(index).elements)
    sizes.push_back(element && (*element >= 0 || IsSymbol(*element)) ? *element : kUnknown);
  return sizes;
}

Sizes Part(const Sizes& sizes, int64_t begin, int64_t end) {
  const auto place = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + std::ssize(sizes) : at, 0, std::ssize(sizes));
  };
  return {sizes.begin() + place(begin), sizes.begin() + std::max(place(begin), place(end))};
}

Sizes operator+(Sizes head, const Sizes& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Sizes Broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) a.swap(b);
  auto size = a.rbegin();
  for (auto other = b.rbegin(); other != b.rend(); ++other, ++size) {
    if (*other == 1 || *other == *size) continue;
    *size = *size == 1 ? *other : std::max({*size, *other, kUnknown});
  }
  return a;
}

int64_t Product(const Sizes& sizes) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return 0;
  int64_t product = 1;
  for (const int64_t size : sizes) product = Times(product, size);
  return product;
}

void ApplyFormula(std::string_view formula, ShapeContext& c) {
  const std::vector<absl::string_view> shapes =
      absl::StrSplit(ToAbsl(formula.substr(1, formula.size() - 2)), "} {");
  int output = 0;
  for (size_t argument = 0; argument < c.signature.outputs.size(); ++argument) {
    const int64_t length = ArgLength(c.signature.outputs[argument], c.attrs());
    const absl::string_view text = shapes[std::min(argument, shapes.size() - 1)];
    for (int64_t position = 0; position < length; ++position, ++output) {
      if (text.substr(0, 1) == "=") {
        c.outputs.at(output) = c.input(InputNamed(c, text[1], position));
        continue;
      }
      try {
        PartialShape shape = EvaluateShape(text, c, position);
        if (shape.known_rank) c.outputs.at(output).shape = std::move(shape);
      } catch (const NotKnown&) {
        continue;
      }
    }
  }
}

}  // namespace runnel
