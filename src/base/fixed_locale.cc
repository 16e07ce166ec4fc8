#include "base/fixed_locale.h"

#include "base/error.h"

namespace runnel {
namespace {

// The categories other than LC_CTYPE come from the "C" locale.
locale_t LoadLocale(const char* name) {
  locale_t locale = newlocale(LC_CTYPE_MASK, name, nullptr);
  if (locale == nullptr) throw Unavailable("the locale ", name, " is missing; install libc-bin");
  return locale;
}

locale_t LocaleFor(FixedLocale::Characters characters) {
  if (characters == FixedLocale::kUtf8) {
    static locale_t utf8 = LoadLocale("C.UTF-8");
    return utf8;
  }
  static locale_t bytes = LoadLocale("C");
  return bytes;
}

}  // namespace

FixedLocale::FixedLocale(Characters characters) : outer_(uselocale(LocaleFor(characters))) {}

}  // namespace runnel
