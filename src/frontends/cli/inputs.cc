#include "frontends/cli/inputs.h"

#include <re2/re2.h>

#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/memory_limit.h"
#include "formats/json/reader.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "frontends/cli/arguments.h"
#include "kernels/cast.h"
#include "session/input_conversion.h"
#include "tensor/narrow.h"

namespace runnel {
namespace {

// A file whose name is also JSON, such as 1, is still that file.
bool IsLiteral(const std::string& value) {
  static const RE2 start(R"(\s*([\[{"].*|[-+.]*\d[.\d]*([eE][-+]?\d+)?|true|false|NaN|-?Infinity)\s*)", [] {
    RE2::Options options(RE2::Latin1);
    options.set_dot_nl(true);
    return options;
  }());
  FileKind kind = FileKind::kMissing;
  return RE2::FullMatch(value, start) &&
         (!Capture([&] { kind = KindOfFile(value); }).ok() || kind == FileKind::kMissing);
}

std::string ReadToEnd(std::istream& stream, const std::string& name) {
  std::string bytes;
  std::string chunk(1 << 16, '\0');
  while (stream.read(chunk.data(), std::ssize(chunk)).gcount() > 0)
    AppendWithinLimit(bytes, std::string_view(chunk).substr(0, stream.gcount()));
  if (!stream.eof()) ThrowFileError(errno, "read", name);
  return bytes;
}

// "-" is standard input.
std::string ReadFileOrPipe(const std::string& path) {
  if (path == "-") return ReadToEnd(std::cin, path);
  if (KindOfFile(path) != FileKind::kSpecial) return ReadFile(path);
  std::ifstream pipe(path, std::ios::binary);
  return ReadToEnd(pipe, path);
}

// JSON has no narrow numbers, so they are read as wider ones.
DType JsonDType(const TensorSpec& declared) {
  Require(declared.dtype != DType::kInvalid, "the model declares no dtype for it; give a .npy file");
  return !IsNarrow(declared.dtype)  ? declared.dtype
         : IsFloat8(declared.dtype) ? DType::kDouble
                                    : DType::kInt64;
}

// The members of an object are inputs by name. One with the key "b64" is a string instead.
void AddJson(const std::string& name, const std::string& source, std::string text,
             std::vector<GivenInput>& inputs) {
  static const RE2 object(R"((\xEF\xBB\xBF)?\s*\{\s*("b64")?)", RE2::Latin1);
  std::string mark, key;
  if (re2::StringPiece front(text); !RE2::Consume(&front, object, &mark, &key) || !key.empty()) {
    inputs.push_back({name, source, {}, [text = std::move(text)](const TensorSpec& declared) {
                        return TensorFromJson(text, JsonDType(declared));
                      }});
    return;
  }
  const auto document = std::make_shared<JsonDocument>(std::move(text));
  document->ForEachMember([&](std::string_view member, JsonValue& /*value*/) {
    inputs.push_back({std::string(member),
                      source,
                      {},
                      [document, wanted = std::string(member)](const TensorSpec& declared) {
                        JsonTensorReader reader(JsonDType(declared));
                        document->ForEachMember([&](std::string_view found, JsonValue& value) {
                          if (found == wanted && reader.count() == 0) reader.Add(value);
                        });
                        return reader.TakeSole();
                      }});
  });
}

std::vector<GivenInput> ReadValues(const std::string& name, const std::string& value) {
  const bool is_literal = IsLiteral(value);
  if (!is_literal && value.ends_with(".npy") && KindOfFile(value) != FileKind::kSpecial)
    return {{name, value, ReadNpy(value)}};
  const std::string source = is_literal ? Cat("--input ", name) : value == "-" ? "standard input" : value;
  std::string bytes = is_literal ? value : ReadFileOrPipe(value);
  std::vector<GivenInput> found;
  InContext(
      [&] {
        if (IsNpy(bytes)) return found.push_back({name, source, ParseNpy(bytes)});
        if (!IsNpz(bytes)) return AddJson(name, source, std::move(bytes), found);
        for (auto& [member, array] : ParseNpz(std::move(bytes)))
          found.push_back({member, source, std::move(array)});
      },
      source);
  if (name.empty()) return found;
  if (found.size() != 1) std::erase_if(found, [&](const GivenInput& input) { return input.name != name; });
  Require(found.size() == 1, source, " holds no value named '", name,
          "'; to feed all that it holds, write --input ", value);
  found[0].name = name;
  return found;
}

// One string takes the rank that its input declares, and several make a batch.
Tensor ReadStrings(const std::vector<std::string>& files, const PartialShape& declared) {
  std::vector<std::string> contents(files.size());
  std::ranges::transform(files, contents.begin(), ReadFileOrPipe);
  Shape shape;
  if (files.size() > 1 || !declared.dims.empty()) shape.Append(std::ssize(files));
  while (shape.rank() < declared.dims.size()) shape.Append(1);
  return Tensor::Of(shape, contents);
}

// Integers are 0 or 1, which suits tokens, masks and indices alike.
Tensor Draw(const std::string& name, const TensorSpec& declared) {
  constexpr int64_t kOpenSize = 64;
  Require(declared.shape.known_rank && (IsPlain(declared.dtype) || declared.dtype == DType::kString),
          "the model does not say enough about it to draw one; feed it with --input ", name, "=VALUE");
  Shape shape;
  for (const int64_t size : declared.shape.dims)
    shape.Append(size >= 0 ? size : shape.rank() == 0 ? 1 : kOpenSize);
  std::cerr << Cat("runnel: drew ", name, " as ", declared.dtype, shape, "\n");
  if (declared.dtype == DType::kString) return {DType::kString, shape};
  Tensor values(DType::kFloat, shape);
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (float& value : values.mutable_span<float>()) value = std::uniform_real_distribution<float>()(random);
  if (KindOf(declared.dtype) >= NumberKind::kFloat) return CastTo(declared.dtype, values);
  for (float& value : values.mutable_span<float>()) value = std::round(value);
  return CastTo(declared.dtype, values);
}

}  // namespace

Tensor GivenInput::ValueFor(const TensorSpec& declared) const {
  return InContext(
      [&] { return ConvertInput(name, array.has_value() ? array : read(declared), declared.dtype); }, source);
}

std::vector<GivenInput> ReadGivenInputs(const ModelArguments& arguments) {
  std::vector<GivenInput> inputs;
  for (const std::string& given : arguments.inputs) {
    const size_t equals = IsLiteral(given) ? std::string::npos : given.find('=');
    Require(equals + 1 != given.size(), "--input ", given,
            " has no value; write --input NAME=FILE or --input NAME=JSON");
    Require(equals != std::string::npos || IsLiteral(given) || given == "-" || FileExists(given), "--input ",
            given, " names no file; write --input NAME=FILE or --input NAME=JSON");
    const std::string name = equals == std::string::npos ? "" : given.substr(0, equals);
    std::ranges::move(ReadValues(name, given.substr(equals + 1)), std::back_inserter(inputs));
  }
  const NamedFiles strings = SplitAssignments(arguments.byte_inputs, "--input-bytes", true);
  std::map<std::string, std::vector<std::string>> files_by_name;
  for (size_t index = 0; index < strings.names.size(); ++index)
    files_by_name[strings.names[index]].push_back(strings.files[index]);
  for (const auto& [name, files] : files_by_name)
    inputs.push_back({name, files[0], {}, [files = files](const TensorSpec& declared) {
                        return ReadStrings(files, declared.shape);
                      }});
  return inputs;
}

void CompleteInputs(std::vector<GivenInput>& inputs, const std::vector<std::string>& needed, bool draws,
                    const std::function<std::string(const std::string& name)>& tensor_of) {
  std::set<std::string> fed;
  for (GivenInput& input : inputs) {
    Require(!input.name.empty() || needed.size() == 1, input.source,
            " is one array with no name, and the model has ", needed.size(),
            " inputs; write --input NAME=VALUE");
    if (input.name.empty()) input.name = needed[0];
    if (draws) fed.insert(tensor_of(input.name));
  }
  for (const std::string& name : needed) {
    if (draws && fed.insert(tensor_of(name)).second)
      inputs.push_back({name, Cat("input '", name, "'"), {}, [name](const TensorSpec& declared) {
                          return Draw(name, declared);
                        }});
  }
}

}  // namespace runnel
