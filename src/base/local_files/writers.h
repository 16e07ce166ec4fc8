#pragma once

#include <memory>
#include <string>

#include "base/file_system.h"

namespace runnel {

// All of these take plain paths.

// How many symbolic links one path may pass, as in Linux.
inline constexpr int kMostLinks = 40;

FileKind LocalKindOf(const std::string& path);

std::unique_ptr<FileWriter> OpenLocalWriter(const std::string& path, WriteMode mode);

// Replaces the name `path` at Commit, with the permissions of `model` unless that is empty.
std::unique_ptr<FileWriter> OpenReplacement(const std::string& path, const std::string& model);

// An unused name beside `path`.
std::string TemporaryNameFor(const std::string& path);

}  // namespace runnel
