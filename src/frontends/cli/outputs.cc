#include "frontends/cli/outputs.h"

#include <absl/strings/str_replace.h>

#include <cstdio>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "formats/json/writer.h"
#include "formats/npy.h"
#include "frontends/cli/arguments.h"
#include "tensor/narrow.h"

namespace runnel {
namespace {

constexpr int64_t kMostPrintedElements = 1000;

bool HoldsSeveral(std::string_view file) { return file.ends_with(".npz") || file.ends_with(".json"); }

void WriteStrings(const std::string& name, const Tensor& value, const std::string& pattern) {
  constexpr absl::string_view kIndex = "{}";
  Require(value.dtype() == DType::kString, "--output-bytes saves strings, but '", name, "' is ", value,
          "; use --output");
  Require(value.elements() == 1 || pattern.find(ToStd(kIndex)) != std::string::npos, "'", name, "' is ",
          value, ", and '", pattern,
          "' can hold one string; put {} in the name, to stand for each one's index");
  for (int64_t index = 0; index < value.elements(); ++index)
    WriteFileAtomically(absl::StrReplaceAll(pattern, {{kIndex, Cat(index)}}),
                        value.data<std::string>()[index]);
}

std::string AsJsonObject(const NamedArrays& outputs) {
  std::string json = "{";
  for (const auto& [name, value] : outputs) {
    json += Cat(json.size() > 1 ? ", " : "", JsonText(name), ": ");
    InContext(
        [&, &value = value] { AppendJsonTensor(json, IsNarrow(value.dtype()) ? FromNarrow(value) : value); },
        "output '", name, "'");
  }
  return json + "}\n";
}

}  // namespace

OutputFiles::OutputFiles(const ModelArguments& arguments) {
  NamedFiles arrays = SplitAssignments(arguments.outputs, "--output", false);
  for (size_t index = 0; index < arrays.names.size(); ++index) {
    if (arrays.files[index].empty() &&
        (HoldsSeveral(arrays.names[index]) || arrays.names[index].ends_with(".npy"))) {
      Require(common_file_.empty(), "--output names both ", common_file_, " and ", arrays.names[index],
              " for all the outputs; write --output NAME=FILE");
      common_file_ = arrays.names[index];
    } else {
      names_.push_back(arrays.names[index]);
      files_.push_back(arrays.files[index]);
    }
  }
  const NamedFiles strings = SplitAssignments(arguments.byte_outputs, "--output-bytes", true);
  names_.insert(names_.end(), strings.names.begin(), strings.names.end());
  files_.insert(files_.end(), strings.files.begin(), strings.files.end());
  byte_outputs_ = strings.names.size();
  for (const std::string& file : files_) FileSystemFor(file);
  FileSystemFor(common_file_);
}

const std::string& OutputFiles::FileOf(size_t output) const {
  return output < files_.size() && !files_[output].empty() ? files_[output] : common_file_;
}

void OutputFiles::Save(const NamedArrays& outputs) const {
  std::map<std::string, NamedArrays> by_file;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (index >= outputs.size() - byte_outputs_) {
      WriteStrings(outputs[index].first, outputs[index].second, FileOf(index));
    } else if (!FileOf(index).empty()) {
      by_file[FileOf(index)].push_back(outputs[index]);
    }
  }
  for (const auto& [file, arrays] : by_file) {
    if (HoldsSeveral(file)) {
      WriteFileAtomically(file, file.ends_with(".npz") ? SerializeNpz(arrays) : AsJsonObject(arrays));
      continue;
    }
    Require(arrays.size() == 1, "'", file, "' can hold one array, and is given ", arrays.size(),
            "; name a .npz or a .json file");
    WriteNpy(file, arrays[0].second);
  }
}

void OutputFiles::Print(const NamedArrays& outputs, bool as_json) const {
  NamedArrays shown;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (FileOf(index).empty()) shown.push_back(outputs[index]);
  }
  if (as_json) return void(std::fputs(AsJsonObject(shown).c_str(), stdout));
  for (const auto& [name, value] : shown)
    std::puts(Cat(name, ": ", value, " ", FormatElements(value, kMostPrintedElements)).c_str());
}

}  // namespace runnel
