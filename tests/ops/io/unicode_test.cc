#include <random>

#include "formats/compression.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

using namespace std::string_view_literals;

TEST(Unicode, DecodesAndFormats) {
  CheckOps({
      {"UnicodeDecodeWithOffsets",
       {Strings({}, {"a\xe2\x82\xc3\xa9"})},
       {{"input_encoding", Str("UTF-8")}},
       {I64({2}, {0, 3}), I32({3}, {'a', 0xfffd, 0xe9}), I64({3}, {0, 1, 3})}},
      {"UnicodeEncode",
       {I32({1}, {0x1f600}), I64({2}, {0, 1})},
       {{"output_encoding", Str("UTF-16-BE")}},
       {Strings({1}, {"\xd8\x3d\xde\0"sv})}},
      // glibc's iconv gives a yen sign and an overline for these two.
      {"UnicodeTranscode",
       {Strings({}, {"\\~\x87\x40"})},
       {{"input_encoding", Str("Shift_JIS")}, {"output_encoding", Str("UTF-8")}},
       {Strings({}, {"\\~①"})}},
      {"StringUpper",
       {Strings({3}, {"ΐΐ", "", "\xff"})},
       {{"encoding", Str("utf-8")}},
       {Strings({3}, {"\u0399\u0308\u0301\u0399\u0308\u0301", "", "\ufffd"})}},
      {"UnicodeScript", {I32({4}, {'1', 'a', 0x416, -5})}, {}, {I32({4}, {0, 25, 8, -1})}},
      {"StringFormat",
       {I32({2, 3}, {1, 2, 3, 4, 5, 6})},
       {{"summarize", Int(1)}, {"T", TypeList({DType::kInt32})}},
       {Strings({}, {"[[1 ... 3]\n [4 ... 6]]"})}},
  });
  CheckOpFailures({{"StringFormat", {}, {{"T", TypeList({})}}, "must match: 1 vs. 0"}});
}

TEST(Unicode, AnyBytesBecomeValidText) {
  std::mt19937 random(3);
  Tensor noise(DType::kString, {300});
  for (std::string& text : noise.mutable_span<std::string>()) {
    while (random() % 8 != 0) text += static_cast<char>(random() % 2 == 0 ? random() : 0xd8 + random() % 8);
  }
  for (const char* encoding : {"UTF-8", "UTF-16", "UTF-32LE", "SHIFT_JIS", "GB18030", "ISO-2022-JP"}) {
    const Tensor text = RunOp("UnicodeTranscode", {noise},
                              {{"input_encoding", Str(encoding)}, {"output_encoding", Str("UTF-8")}})[0];
    const Attrs strict = {
        {"input_encoding", Str("UTF-8")}, {"output_encoding", Str("UTF-8")}, {"errors", Str("strict")}};
    EXPECT_TRUE(TensorsMatch(RunOp("UnicodeTranscode", {text}, strict)[0], text)) << encoding;
  }
}

TEST(Compression, RefusesDamageAndExcess) {
  constexpr std::string_view kStored = "\x78\x01\x01\x03\0\xfc\xff\x61\x62\x63\x02\x4d\x01\x27"sv;
  EXPECT_EQ(Inflate(kStored, false, 3), "abc");
  EXPECT_TRUE(Fails([&] { Inflate(kStored, false, 2); }, Code::kResourceExhausted, "more than 2 bytes"));
  for (size_t size = 1; size < kStored.size(); ++size) {
    EXPECT_TRUE(Fails([&] { Inflate(kStored.substr(0, size), false); }, Code::kDataLoss, "ends early"));
  }
}

}  // namespace
}  // namespace runnel::test
