"""Prints the manual page, from the help of the program that the argument names."""

import re
import subprocess
import sys
from collections.abc import Iterator

HEAD = r""".TH RUNNEL 1 "" Runnel "User Commands"
.SH NAME
runnel \- run and serve TensorFlow graphs without TensorFlow
.SH SYNOPSIS
.B runnel
.I COMMAND
.RI [ OPTIONS ]
.br
.B runnel \-\-version
.SH DESCRIPTION
Runnel runs, times, optimises and lowers SavedModels and graphs,
serves models over REST and gRPC, and serves as any task of a TensorFlow cluster.
.B \-\-version
shows the version and the vector instructions in use.
.SH COMMANDS"""

TAIL = r""".SH ENVIRONMENT
.TP
.B TF_CONFIG
The cluster and the task, for serve.
.TP
.B RUNNEL_TARGET
The default of \-\-target.
.TP
.B RUNNEL_TLS_CERT, RUNNEL_TLS_KEY, RUNNEL_TLS_CA
The defaults of the three \-\-tls flags.
.TP
.B RUNNEL_INSTANCE_METADATA
If 1, s3:// and gs:// paths may use the machine's own credentials.
.TP
.B RUNNEL_STORAGE_TIMEOUT, RUNNEL_STORAGE_ATTEMPTS
The seconds that a request to object storage may stall, and how often it is tried.
.SH EXIT STATUS
0 on success. A failure prints its cause on standard error. launch gives the status of its command.
.SH SEE ALSO
The full manual is in share/doc/runnel, under the prefix of the installation."""

# Where CLI11 starts an option's description.
COLUMN = 30


def escaped(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "\\(ga")


def describe_option(entry: str) -> Iterator[str]:
    first, _, second = entry.partition("\n")
    form, text = (first, second) if second else (first[:COLUMN], first[COLUMN:])
    flag, *value = re.split(r" (?:REQUIRED|Needs:|Excludes:|\(Env:)", form.strip())[0].split(" ", 1)
    if flag != "-h,--help":
        words = "".join(value).replace("TEXT:", "").replace("... ...", "...").strip()
        yield from [".TP", f"\\fB{escaped(flag)}\\fR \\fI{escaped(words)}\\fR", escaped(text.strip())]


def describe_command(name: str, text: str) -> Iterator[str]:
    opening, *parts = text.strip().split("\n\n")
    summary, usage = opening.split("\n")
    yield from [f".SS {name}", f".B {escaped(usage.removeprefix('Usage: '))}", ".PP", escaped(summary + ".")]
    for part in parts:
        title, _, body = part.partition("\n")
        if title in ("Positionals:", "Options:") or body.startswith("  --"):
            if title.startswith("For "):
                yield from [".PP", escaped(title)]
            for entry in re.split(r"\n(?=  \S)", body):
                yield from describe_option(entry)
        elif title == "Example:":
            yield from [".PP", "Example:", ".EX", *map(escaped, body.splitlines()), ".EE"]
        else:
            yield from [".PP", *map(escaped, part.splitlines())]


def main() -> None:
    def help_of(*command: str) -> str:
        return subprocess.check_output([sys.argv[1], *command, "--help"], text=True)

    print(HEAD)
    for name in re.findall(r"^  ([a-z]+)  ", help_of(), re.MULTILINE):
        print(*describe_command(name, help_of(name)), sep="\n")
    print(TAIL)


if __name__ == "__main__":
    main()
