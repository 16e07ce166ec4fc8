#include "base/print_listeners.h"

#include <atomic>

namespace runnel {
namespace {

struct PrintListener {
  void (*call)(const char* text);
  const PrintListener* earlier;
};

// The list only grows, so it is read without a lock.
std::atomic<const PrintListener*> latest_print_listener = nullptr;

}  // namespace

void AddPrintListener(void (*listener)(const char* text)) {
  auto* added = new PrintListener{listener, latest_print_listener};
  while (!latest_print_listener.compare_exchange_weak(added->earlier, added)) {
  }
}

bool TellPrintListeners(const std::string& text) {
  const PrintListener* const latest = latest_print_listener;
  for (const PrintListener* listener = latest; listener != nullptr; listener = listener->earlier)
    listener->call(text.c_str());
  return latest != nullptr;
}

}  // namespace runnel
