#include "formats/npy.h"

#include "base/files.h"
#include "samples.h"
#include "tensor/narrow.h"

namespace runnel::test {
namespace {

using namespace std::string_view_literals;

std::string NpyFile(std::string_view type, std::string_view order, std::string_view shape,
                    std::string_view data) {
  const std::string header =
      Cat("{'descr': ", type, ", 'fortran_order': ", order, ", 'shape': ", shape, ", }\n");
  return Cat("\x93NUMPY\1\0"sv, std::string{static_cast<char>(header.size()), '\0'}, header, data);
}

class Npy : public ::testing::Test {
 protected:
  Tensor Read(std::string_view bytes) {
    PutFile(path, bytes);
    return ReadNpy(path);
  }

  TemporaryFolder folder;
  std::string path = folder / "x.npy";
};

TEST_F(Npy, RoundTrips) {
  for (const Tensor& tensor : SampleTensors()) {
    WriteNpy(path, tensor);
    const Tensor back = ReadNpy(path);
    const bool is_quantised = ToString(tensor.dtype()).starts_with("q");
    EXPECT_TRUE(Identical(is_quantised ? back.Bitcast(tensor.dtype(), back.shape()) : back,
                          IsNarrow(tensor.dtype()) ? FromNarrow(tensor) : tensor));
  }
}

TEST_F(Npy, ReadsWhatNumPyMayWrite) {
  const std::pair<std::string, Tensor> cases[] = {
      {NpyFile("'>i4'", "False", "(2,)", "\0\0\0\1\0\0\1\0"sv), I32({2}, {1, 256})},
      {NpyFile("'|S1'", "True", "(2, 3)", "adbecf"), Strings({2, 3}, {"a", "b", "c", "d", "e", "f"})},
      {NpyFile("'|S1'", "True", "(2, 2, 2)", "aecgbfdh"),
       Strings({2, 2, 2}, {"a", "b", "c", "d", "e", "f", "g", "h"})},
      {NpyFile("'<U2'", "False", "()", "\xe9\0\0\0\0\0\0\0"sv), Strings({}, {"é"})},
      {NpyFile("'|S3'", "False", "(1L,)", "\0a\0"sv), Strings({1}, {"\0a"sv})},
      {NpyFile("'|b1'", "False", "(2,)", "\0\7"sv), Bools({2}, {false, true})},
  };
  for (const auto& [bytes, expected] : cases) EXPECT_TRUE(Identical(Read(bytes), expected));
}

TEST_F(Npy, NamesTheCauseOfARefusal) {
  const std::tuple<std::string, Code, std::string> cases[] = {
      {"", Code::kInvalidArgument, "not a .npy file"},
      {"PK\3\4............", Code::kInvalidArgument, ".npz"},
      {NpyFile("'|O'", "False", "(1,)", ""), Code::kInvalidArgument, "astype('S')"},
      {NpyFile("'<M8[s]'", "False", "(1,)", ""), Code::kInvalidArgument, "<M8[s]"},
      {NpyFile("[('a', '<f4')]", "False", "(1,)", ""), Code::kInvalidArgument, "structured"},
      {NpyFile("'<f4'", "False", "(1000000000000,)", "1234"), Code::kDataLoss, "truncated"},
  };
  for (const auto& row : cases) {
    EXPECT_TRUE(Fails([&] { Read(std::get<0>(row)); }, std::get<1>(row), std::get<2>(row)));
  }
}

TEST_F(Npy, RefusesAStringThatItWouldCut) {
  WriteNpy(path, Strings({}, {"old"}));
  EXPECT_TRUE(Fails(
      [&] {
        WriteNpy(path, Strings({2}, {"ab", "c\0"sv}));
      },
      Code::kInvalidArgument, "string 1 ends in a zero"));
  EXPECT_TRUE(Identical(ReadNpy(path), Strings({}, {"old"})));
}

TEST_F(Npy, DamageGivesATensorOrNamesTheFile) {
  WriteNpy(path, Noise({3, 2}, 1));
  ForEachDamage(ReadFile(path), 300, [&](const std::string& bytes) {
    const Status status = Capture([&] { EXPECT_LE(Read(bytes).elements(), 24); });
    EXPECT_TRUE(status.ok() || ToStd(status.message()).find(path) != std::string::npos) << status;
  });
}

}  // namespace
}  // namespace runnel::test
