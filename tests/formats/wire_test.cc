#include "formats/wire.h"

#include <google/protobuf/unknown_field_set.h>
#include <gtest/gtest.h>

#include "support/dice.h"

namespace runnel::test {
namespace {

TEST(Wire, ReadsWhatProtobufReads) {
  Dice dice(0);
  int sound = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string message(dice.Between(1, 9), '\0');
    for (char& byte : message) byte = static_cast<char>(dice.Pick({0, 1, 2, 3, 8, 10, 13, 18, 0x7a, 0x82}));
    google::protobuf::UnknownFieldSet expected;
    if (!expected.ParseFromString(message)) {
      const Status status = Capture([&] {
        for (std::string_view rest = message; !rest.empty();) TakeWireField(rest);
      });
      ASSERT_TRUE(status.ok() || status.code() == Code::kInvalidArgument) << status;
      continue;
    }
    ++sound;
    std::string_view rest = message;
    for (int index = 0; index < expected.field_count(); ++index) {
      const google::protobuf::UnknownField& theirs = expected.field(index);
      const WireField field = TakeWireField(rest);
      ASSERT_EQ(field.number, theirs.number());
      if (field.type == WireType::kSized) {
        ASSERT_EQ(field.bytes, theirs.length_delimited());
      } else if (field.type == WireType::kVarint) {
        ASSERT_EQ(field.value, theirs.varint());
      }
    }
    ASSERT_TRUE(rest.empty());
  }
  EXPECT_GT(sound, 500);
}

TEST(Wire, AFieldThatIsCutShortIsRefused) {
  for (const size_t size : {1, 127, 128, 300}) {
    const std::string body(size, 'x');
    std::string message;
    AppendWireField(message, {1, WireType::kSized, 0, body});
    for (size_t length = 0; length < message.size(); ++length) {
      std::string_view cut(message.data(), length);
      EXPECT_EQ(Capture([&] { TakeWireField(cut); }).code(), Code::kInvalidArgument);
    }
  }
}

}  // namespace
}  // namespace runnel::test
