#pragma once

#include <string>

namespace runnel {

// For a host program that takes over what graphs print. Both are thread-safe.
void AddPrintListener(void (*listener)(const char* text));
// Says whether there are any.
bool TellPrintListeners(const std::string& text);

}  // namespace runnel
