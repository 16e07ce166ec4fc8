#include "support/op_harness.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/files.h"
#include "kernels/cast.h"
#include "ops/all_ops.h"
#include "runtime/executable.h"

namespace runnel::test {
namespace {

// One list of unknown length takes the inputs that the other arguments leave.
void InferAttrs(const Signature& signature, const std::vector<Tensor>& inputs, Attrs& attrs) {
  const auto length_attr = [](const ArgSpec& arg) { return arg.number_attr + arg.type_list_attr; };
  int64_t spare = std::ssize(inputs);
  int64_t open_lists = 0;
  for (const ArgSpec& arg : signature.inputs) {
    const bool is_open = !length_attr(arg).empty() && !attrs.Has(length_attr(arg));
    open_lists += is_open;
    spare -= is_open ? 0 : ArgLength(arg, attrs);
  }
  size_t next = 0;
  for (const ArgSpec& arg : signature.inputs) {
    if (!arg.number_attr.empty() && !attrs.Has(arg.number_attr))
      attrs.Set(arg.number_attr, spare / open_lists);
    if (!arg.type_list_attr.empty() && !attrs.Has(arg.type_list_attr)) {
      AttrList list;
      for (int64_t index = 0; index < spare / open_lists; ++index)
        list.types.push_back(inputs[next + index].dtype());
      attrs.Set(arg.type_list_attr, list);
    }
    const int64_t length = ArgLength(arg, attrs);
    if (!arg.type_attr.empty() && !attrs.Has(arg.type_attr) && length > 0 && next < inputs.size()) {
      attrs.Set(arg.type_attr, inputs[next].dtype());
    }
    next += length;
  }
}

// Floats as doubles, and complex numbers as pairs of them; no value for any other dtype.
Tensor AsDoubles(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::kComplex64:
      return AsDoubles(tensor.Bitcast(DType::kFloat, {2 * tensor.elements()}));
    case DType::kComplex128:
      return tensor.Bitcast(DType::kDouble, {2 * tensor.elements()});
    case DType::kHalf:
    case DType::kBFloat16:
    case DType::kFloat:
    case DType::kDouble:
      return CastTo(DType::kDouble, tensor);
    default:
      return {};
  }
}

bool IsClose(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance * std::max(1.0, std::abs(expected));
}

std::string Show(const Tensor& tensor) {
  return tensor.has_value() ? Cat(tensor, " ", FormatElements(tensor, 32)) : "no value";
}

std::string ShowCall(const std::string& op, const std::vector<Tensor>& inputs) {
  std::string text = op;
  for (const Tensor& input : inputs) text += Cat("\n  ", Show(input));
  return text;
}

}  // namespace

std::vector<Tensor> RunOp(const std::string& op, const std::vector<Tensor>& inputs, Attrs attrs) {
  const Signature* signature = AllOps().FindSignature(op);
  if (signature == nullptr) throw Unimplemented("no op is named ", op);
  InferAttrs(*signature, inputs, attrs);
  FillDefaults(*signature, attrs);

  Graph graph;
  std::vector<Endpoint> arguments;
  for (int64_t index = 0; index < std::ssize(inputs); ++index) {
    arguments.push_back(
        {graph.Add(Cat("in", index), "_Arg", {}, {{"T", inputs[index].dtype()}, {"index", index}})});
  }
  Node* node = graph.Add("tested", op, arguments, attrs);
  graph.targets.push_back(node);
  for (int port = 0, count = std::ssize(PortTypes(signature->outputs, attrs)); port < count; ++port) {
    graph.targets.push_back(graph.Add(Cat("out", port), "_Retval", {{node, port}}, {{"index", Int(port)}}));
  }
  const Executable executable(std::move(graph), AllOps(), std::make_shared<Device>(), nullptr);
  return executable.Run(std::make_shared<Step>(), inputs);
}

::testing::AssertionResult TensorsMatch(const Tensor& actual, const Tensor& expected, double tolerance) {
  const auto mismatch = [&](const std::string& detail) {
    return ::testing::AssertionFailure()
           << "got " << Show(actual) << ", expected " << Show(expected) << detail;
  };
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return mismatch("");
  if (const Tensor wanted = AsDoubles(expected); wanted.has_value()) {
    const Tensor found = AsDoubles(actual);
    for (int64_t index = 0; index < wanted.elements(); ++index) {
      const double a = found.data<double>()[index];
      const double b = wanted.data<double>()[index];
      if (!IsClose(a, b, tolerance)) return mismatch(Cat("; element ", index, " is ", a, ", not ", b));
    }
  } else if (expected.dtype() == DType::kString) {
    const auto strings = expected.span<std::string>();
    if (!std::equal(strings.begin(), strings.end(), actual.data<std::string>())) return mismatch("");
  } else if (!IsPlain(expected.dtype())) {
    return mismatch("; such tensors cannot be compared");
  } else if (std::memcmp(actual.raw(), expected.raw(), expected.byte_size()) != 0) {
    return mismatch("");
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Fails(const std::function<void()>& body, Code code, const std::string& phrase) {
  const Status status = Capture(body);
  if (status.code() == code && ToStd(status.message()).find(phrase) != std::string_view::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "got " << status << ", expected " << Status(code, phrase);
}

void CheckOps(const std::vector<OpCase>& cases, double tolerance) {
  for (const OpCase& each : cases) {
    SCOPED_TRACE(ShowCall(each.op, each.inputs));
    std::vector<Tensor> outputs;
    const Status status = Capture([&] { outputs = RunOp(each.op, each.inputs, each.attrs); });
    EXPECT_TRUE(status.ok()) << status;
    if (!status.ok()) continue;
    ASSERT_GE(outputs.size(), each.expected.size());
    for (size_t index = 0; index < each.expected.size(); ++index) {
      EXPECT_TRUE(TensorsMatch(outputs[index], each.expected[index], tolerance)) << "output " << index;
    }
  }
}

void CheckOpFailures(const std::vector<OpFailure>& cases) {
  for (const OpFailure& each : cases) {
    EXPECT_TRUE(Fails([&] { RunOp(each.op, each.inputs, each.attrs); }, each.code, each.phrase))
        << ShowCall(each.op, each.inputs);
  }
}

Tensor F32(const Shape& shape, std::initializer_list<float> values) {
  return Tensor::Of<float>(shape, values);
}
Tensor F64(const Shape& shape, std::initializer_list<double> values) {
  return Tensor::Of<double>(shape, values);
}
Tensor I32(const Shape& shape, std::initializer_list<int32_t> values) {
  return Tensor::Of<int32_t>(shape, values);
}
Tensor I64(const Shape& shape, std::initializer_list<int64_t> values) {
  return Tensor::Of<int64_t>(shape, values);
}
Tensor Bools(const Shape& shape, std::initializer_list<bool> values) {
  return Tensor::Of<bool>(shape, values);
}
Tensor Strings(const Shape& shape, std::initializer_list<std::string_view> values) {
  return Tensor::Of(shape, std::vector<std::string>(values.begin(), values.end()));
}

Tensor Noise(const Shape& shape, uint32_t seed) {
  std::mt19937 random(seed);
  Tensor noise(DType::kFloat, shape);
  for (float& value : noise.mutable_span<float>()) value = static_cast<float>(random() >> 8) / (1 << 23) - 1;
  return noise;
}

Attr Int(int64_t value) { return value; }
Attr Str(std::string_view value) { return std::string(value); }
Attr IntList(std::initializer_list<int64_t> values) { return AttrList{.ints = values}; }
Attr StringList(std::initializer_list<std::string_view> values) {
  return AttrList{.strings = std::vector<std::string>(values.begin(), values.end())};
}
Attr TypeList(std::initializer_list<DType> values) { return AttrList{.types = values}; }

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "runnel-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) ThrowFileError(errno, "create", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace runnel::test
