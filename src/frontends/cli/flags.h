#pragma once

// The flags that several commands have. Only the files named *flags.cc see CLI11, which is slow to compile.

#include <CLI/CLI.hpp>

#include "frontends/cli/commands.h"
#include "runnel/threads.h"

namespace runnel {

inline constexpr char kConfigHelp[] = "A ConfigProto, in text or binary form";

// A flag that takes one value, and may be repeated.
inline CLI::Option* AddList(CLI::App& command, const char* flag, std::vector<std::string>& values,
                            const char* form, const char* help) {
  return command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

template <class Count>
CLI::Option* AddCount(CLI::App& command, const char* flag, Count& count, int64_t least, int64_t most,
                      const char* help) {
  return command.add_option(flag, count, help)
      ->type_name("N")
      ->check(CLI::Range(least, most).description(""));
}

inline void AddTlsFlags(CLI::App& command, v1::TlsFiles& tls) {
  command.add_option("--tls-cert", tls.certificate, "For mutual TLS: this side's certificate")
      ->type_name("FILE")
      ->envname("RUNNEL_TLS_CERT");
  command.add_option("--tls-key", tls.key, "Its private key")->type_name("FILE")->envname("RUNNEL_TLS_KEY");
  command.add_option("--tls-ca", tls.authority, "The authority that signs the other side's")
      ->type_name("FILE")
      ->envname("RUNNEL_TLS_CA");
}

inline void AddThreads(CLI::App& command) {
  command
      .add_option_function<int>("--threads", v1::SetThreads,
                                "How many threads compute at once (default: one for each core)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
}

inline CLI::Option* AddAllowPath(CLI::App& command, std::vector<std::string>& folders) {
  return command
      .add_option("--allow-path", folders,
                  "A folder that graphs may read and write, besides the working directory or a served "
                  "model's own; repeatable")
      ->type_name("DIR");
}

void AddServe(CLI::App& app, ServeArguments& arguments);
// The stand-in for tensorflow_model_server.
int ModelServerMain(int argc, char** argv);

}  // namespace runnel
