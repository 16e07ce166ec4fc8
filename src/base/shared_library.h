#pragma once

#include <string>

namespace runnel {

// A library that few graphs need, and that is therefore opened on first use. It stays open.
class SharedLibrary {
 public:
  // This and Find throw UNAVAILABLE, and name `package` as the remedy.
  SharedLibrary(const char* file, std::string package);

  template <class Function>
  void Find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(Address(name));
  }

 private:
  void* Address(const char* name) const;
  void* Checked(void* result) const;

  std::string package_;
  void* handle_;
};

// For a list of function names: the members of a table, and the statements that fill them from `library`. A
// name may itself be a macro.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RUNNEL_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define RUNNEL_QUOTE(name) #name
#define RUNNEL_FIND_FUNCTION(name) library.Find(RUNNEL_QUOTE(name), name);

}  // namespace runnel
