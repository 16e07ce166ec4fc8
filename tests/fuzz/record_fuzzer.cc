// The first byte chooses the compression, and whether the file holds TFRecords or lines.
#include <zlib.h>

#include "formats/record_file.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {
namespace {

constexpr uint8_t kCompressions = 3;

std::string Deflated(std::string bytes, Compression compression) {
  if (compression == Compression::kNone) return bytes;
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
               MAX_WBITS + (compression == Compression::kGzip ? 16 : 0), MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (uint8_t choice = 0; choice < 2 * kCompressions; ++choice) {
    const auto compression = static_cast<Compression>(choice % kCompressions);
    // When inflated, a record spans two of the reader's chunks.
    const std::string second(compression == Compression::kNone ? 9 : 70'000, 'x');
    const std::string bytes = choice < kCompressions ? FrameTfRecord("") + FrameTfRecord(second)
                                                     : Cat("\xEF\xBB\xBFone\r\n\n", second);
    seeds.push_back(static_cast<char>(choice) + Deflated(bytes, compression));
  }
  return seeds;
}

void Try(std::string_view input) {
  const uint8_t choice = TakeChoice(input) % (2 * kCompressions);
  const auto compression = static_cast<Compression>(choice % kCompressions);
  RecordFile file(PutFile("records", input), compression);
  if (choice >= kCompressions) {
    while (const auto line = file.offset() % 2 == 0 ? file.ReadLine() : file.ReadLineWithInnerReturns())
      Expect(line->find('\n') == std::string::npos, "a line is one line");
    return;
  }
  std::string framed;
  while (const auto record = file.ReadTfRecord()) framed += FrameTfRecord(*record);
  Expect(compression == Compression::kNone ? framed == input : framed.size() == file.offset(),
         "the records are all of the file");
}

}  // namespace runnel::fuzz
