#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace runnel {

// Fills `message` from a file in binary or text form, whatever its name: TensorFlow's own writers put
// text in files called .pb. Throws an Error that names the file and, for text, the line.
// Text is first given to `respell`, if there is one.
using Respell = void (*)(std::string& text);
void ReadMessageFile(const std::string& path, google::protobuf::Message& message, Respell respell = nullptr);
// The same for what is in memory.
void ParseMessage(std::string bytes, google::protobuf::Message& message, Respell respell);

}  // namespace runnel
