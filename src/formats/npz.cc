#include "formats/npz.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/memory_limit.h"
#include "formats/npy.h"

namespace runnel {
namespace {

constexpr size_t kZipChunkBytes = 1 << 16;

// A string as the file of an archive.
struct ArchiveFile {
  static ArchiveFile& Of(void* opaque) { return *static_cast<ArchiveFile*>(opaque); }

  zlib_filefunc64_def Functions() {
    return {
        [](void* self, const void* /*name*/, int /*mode*/) { return self; },
        [](void* self, void* /*stream*/, void* to, uLong count) -> uLong {
          ArchiveFile& file = Of(self);
          count = file.bytes.copy(static_cast<char*>(to), count, file.position);
          file.position += count;
          return count;
        },
        [](void* self, void* /*stream*/, const void* from, uLong count) -> uLong {
          ArchiveFile& file = Of(self);
          if (!Capture([&] {
                 file.bytes.replace(file.position, count, static_cast<const char*>(from), count);
               }).ok())
            return 0;
          file.position += count;
          return count;
        },
        [](void* self, void* /*stream*/) -> ZPOS64_T { return Of(self).position; },
        [](void* self, void* /*stream*/, ZPOS64_T offset, int origin) -> long {  // NOLINT(google-runtime-int)
          ArchiveFile& file = Of(self);
          offset += origin == ZLIB_FILEFUNC_SEEK_END   ? file.bytes.size()
                    : origin == ZLIB_FILEFUNC_SEEK_CUR ? file.position
                                                       : 0;
          if (offset > file.bytes.size()) return -1;
          file.position = offset;
          return 0;
        },
        [](void* /*self*/, void* /*stream*/) { return 0; },
        [](void* /*self*/, void* /*stream*/) { return 0; },
        this};
  }

  std::string bytes;
  size_t position = 0;
};

void RequireWholeArchive(bool condition) {
  if (!condition) throw DataLoss("it is a damaged .npz archive; copy it again, or write it with numpy.savez");
}

}  // namespace

NamedArrays ParseNpz(std::string bytes) {
  ArchiveFile file{std::move(bytes)};
  zlib_filefunc64_def functions = file.Functions();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  RequireWholeArchive(archive != nullptr);
  NamedArrays arrays;
  std::string chunk(kZipChunkBytes, '\0');
  for (int found = unzGoToFirstFile(archive.get()); found != UNZ_END_OF_LIST_OF_FILE;
       found = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    RequireWholeArchive(found == UNZ_OK && unzOpenCurrentFile(archive.get()) == UNZ_OK &&
                        unzGetCurrentFileInfo64(archive.get(), &info, chunk.data(), chunk.size(), nullptr, 0,
                                                nullptr, 0) == UNZ_OK);
    std::string name = chunk.substr(0, info.size_filename);
    if (name.ends_with(".npy")) name.erase(name.rfind('.'));
    std::string member;
    while (const int count = unzReadCurrentFile(archive.get(), chunk.data(), chunk.size())) {
      RequireWholeArchive(count > 0);
      AppendWithinLimit(member, std::string_view(chunk).substr(0, count));
    }
    RequireWholeArchive(unzCloseCurrentFile(archive.get()) == UNZ_OK);
    arrays.emplace_back(name, InContext([&] { return ParseNpy(member); }, "its array '", name, "'"));
  }
  return arrays;
}

std::string SerializeNpz(const NamedArrays& arrays) {
  ArchiveFile file;
  zlib_filefunc64_def functions = file.Functions();
  std::unique_ptr<void, int (*)(zipFile)> archive(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions),
                                                  [](zipFile open) { return zipClose(open, nullptr); });
  // In memory, nothing else can fail.
  const auto check = [](int result) {
    if (result != ZIP_OK) throw std::bad_alloc();
  };
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  for (const auto& [name, array] : arrays) {
    const std::string member = InContext([&, &array = array] { return SerializeNpy(array); }, "'", name, "'");
    check(zipOpenNewFileInZip64(archive.get(), Cat(name, ".npy").c_str(), &info, nullptr, 0, nullptr, 0,
                                nullptr, 0, 0, 1));
    for (size_t at = 0; at < member.size(); at += kZipChunkBytes)
      check(zipWriteInFileInZip(archive.get(), member.data() + at,
                                std::min(kZipChunkBytes, member.size() - at)));
  }
  check(zipClose(archive.release(), nullptr));
  return std::move(file.bytes);
}

}  // namespace runnel
