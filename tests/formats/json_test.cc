#include <bit>
#include <cmath>

#include "base/float_mode.h"
#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "samples.h"
#include "support/dice.h"

namespace runnel::test {
namespace {

std::string JsonOf(const Tensor& tensor, Base64 base64 = Base64::kUnlessUtf8) {
  std::string json;
  AppendJsonTensor(json, tensor, base64);
  return json;
}

TEST(Json, WritesAndReadsEachKindOfValue) {
  const std::vector<std::pair<Tensor, std::string>> cases = {
      {F32({}, {3}), "3.0"},
      {F32({2, 2}, {0.2F, -0.0F, 1e20F, 1e-45F}), "[[0.2,-0.0],[1e+20,1e-45]]"},
      {F32({3}, {NAN, INFINITY, -INFINITY}), "[NaN,Infinity,-Infinity]"},
      {F64({1}, {0.1}), "[0.1]"},
      {I64({2}, {INT64_MIN, INT64_MAX}), "[-9223372036854775808,9223372036854775807]"},
      {Tensor::Scalar(UINT64_MAX), "18446744073709551615"},
      {Tensor::Scalar<int8_t>(-128), "-128"},
      {Tensor::Scalar(Half(1.5F)), "1.5"},
      {F32({1, 2}, {1, 2}).Bitcast(DType::kComplex64, {1}), "[[1.0,2.0]]"},
      {Bools({2}, {true, false}), "[true,false]"},
      {I32({2, 0}, {}), "[[],[]]"},
      {Strings({3}, {"é\"\\\n", {"\0", 1}, "\xff"}), R"(["é\"\\\n","\u0000",{"b64":"/w=="}])"},
  };
  for (const auto& [tensor, json] : cases) {
    // A server's threads are in this mode, which takes subnormal numbers for zero.
    const FloatMode kernels;
    EXPECT_EQ(JsonOf(tensor), json);
    EXPECT_TRUE(Identical(TensorFromJson(json, tensor.dtype()), tensor)) << json;
  }
  EXPECT_EQ(JsonOf(Strings({}, {"a"}), Base64::kAll), R"({"b64":"YQ=="})");
  EXPECT_TRUE(Identical(TensorFromJson("\xEF\xBB\xBF [ 1 ,\r\n1e39, 1e-60\t]", DType::kFloat),
                        F32({3}, {1, INFINITY, 0})));
}

TEST(Json, RefusesWhatIsNoTensorOfTheDType) {
  const std::vector<std::tuple<std::string, DType, std::string>> cases = {
      {"[[1], [1, 2]]", DType::kFloat, "ragged"},
      {"[1, [2]]", DType::kFloat, "ragged"},
      {"[[], 2]", DType::kFloat, "ragged"},
      {"[\"one\"]", DType::kFloat, "dtype float but found \"one\""},
      {"[null]", DType::kFloat, "found null"},
      {"[01]", DType::kFloat, "found 01"},
      {"[1.]", DType::kFloat, "found 1."},
      {"[nan]", DType::kFloat, "found nan"},
      {"[1.5]", DType::kInt32, "found 1.5"},
      {"[256]", DType::kUInt8, "uint8 but found 256"},
      {"[-1]", DType::kUInt64, "found -1"},
      {"[1]", DType::kBool, "bool but found 1"},
      {"[1]", DType::kString, "expected a string"},
      {"[1, 2, 3]", DType::kComplex64, "two parts"},
      {R"({"b64": "!"})", DType::kString, "not base64"},
      {R"({"b64": "", "b": ""})", DType::kString, "b64"},
      {"\"\xff\"", DType::kString, "UTF-8"},
      {"[1 2]", DType::kFloat, "malformed"},
      {"[1", DType::kFloat, "malformed"},
      {"1]", DType::kFloat, "more follows"},
      {"1, 2", DType::kFloat, "one JSON value"},
      {"", DType::kFloat, "one JSON value"},
      {std::string(100'000, '['), DType::kFloat, "deep"},
  };
  for (const auto& row : cases) {
    EXPECT_TRUE(Fails([&] { TensorFromJson(std::get<0>(row), std::get<1>(row)); }, Code::kInvalidArgument,
                      std::get<2>(row)))
        << std::get<0>(row).substr(0, 40);
  }
  EXPECT_TRUE(Fails([] { TensorFromJson("1", DType::kVariant); }, Code::kUnimplemented, "variant"));
  EXPECT_TRUE(Fails(
      [] {
        JsonOf(Tensor(DType::kFloat, {int64_t{1} << 50, 0}));
      },
      Code::kResourceExhausted, ""));
}

Tensor DrawJsonTensor(Dice& dice) {
  Shape shape;
  for (int64_t axes = dice.Between(0, 4); axes > 0; --axes) shape.Append(dice.Between(1, 4));
  const auto dtype = dice.Pick<DType>({DType::kFloat, DType::kDouble, DType::kInt8, DType::kUInt16,
                                       DType::kInt32, DType::kInt64, DType::kUInt64, DType::kString});
  Tensor tensor(dtype, shape);
  const auto draw = [&](std::span<char> bytes) {
    for (char& byte : bytes) byte = static_cast<char>(dice.Between(0, dice.Pick({127, 255})));
  };
  if (dtype != DType::kString) {
    draw({static_cast<char*>(tensor.mutable_raw()), tensor.byte_size()});
  } else {
    for (std::string& text : tensor.mutable_span<std::string>()) draw(text.assign(dice.Between(0, 4), 0));
  }
  return tensor;
}

TEST(Json, DrawnBitsSurviveARoundTripAndDamageIsOnlyRefused) {
  Dice dice(20);
  for (int round = 0; round < 400; ++round) {
    const Tensor tensor = DrawJsonTensor(dice);
    const std::string json = JsonOf(tensor);
    const Tensor copy = TensorFromJson(json, tensor.dtype());
    EXPECT_EQ(JsonOf(copy), json);
    // A NaN loses its payload.
    if (json.find("NaN") == std::string::npos) {
      EXPECT_TRUE(Identical(copy, tensor)) << json;
    }
    ForEachDamage(json, 8, [&](const std::string& damaged) {
      const Status status = Capture([&] { TensorFromJson(damaged, tensor.dtype()); });
      EXPECT_TRUE(status.ok() || status.code() == Code::kInvalidArgument) << damaged;
    });
  }
}

}  // namespace
}  // namespace runnel::test
