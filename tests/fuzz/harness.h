#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "tensor/tensor.h"

namespace runnel::fuzz {

// Each target defines these two. An Error out of Try is the right answer to a bad input, unless it is
// INTERNAL. Any other exception is a finding.
std::vector<std::string> Seeds();
void Try(std::string_view input);

// In a folder that lasts as long as the process.
std::string ScratchPath(std::string_view name);
// Without the flush to disk that an atomic write waits for. Returns the path.
std::string PutFile(std::string_view name, std::string_view bytes);

// A small tensor of each way of encoding elements.
std::vector<Tensor> SeedTensors();

// Ends the run with a finding unless `holds`.
void Expect(bool holds, std::string_view claim);
void ExpectSame(const Tensor& actual, const Tensor& expected);
// A copy need not fit under the memory limit beside its original.
void ExpectCopy(const std::function<Tensor()>& read_copy, const Tensor& original);

// Removes the first byte, which selects among a target's ways to read the rest.
uint8_t TakeChoice(std::string_view& input);

}  // namespace runnel::fuzz
