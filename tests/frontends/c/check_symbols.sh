#!/usr/bin/env bash
# Usage: check_symbols.sh LIBRUNNEL STAND_IN TEST_PROGRAM
set -euo pipefail

names() { nm --dynamic --just-symbols "$@" | sort; }
c_functions() { names "$@" | sed -nE 's/^(TFE?_[A-Za-z0-9]+).*/\1/p' | sort -u; }

echo "librunnel exports only the two APIs"
diff /dev/null <(names --defined-only --demangle "$1" | grep -vE '^(TFE?_|Runnel_|runnel::v1::|RUNNEL_0)')
echo "The stand-in has TensorFlow's soname, and each C function with its version"
readelf --dynamic "$2" | grep -F 'soname: [libtensorflow.so.2]'
diff <(c_functions --defined-only "$1" | sed 's/$/@@VERS_1.0/' | sort) <(names --defined-only "$2" | grep -v '^VERS_1.0')
echo "The tests call each C function"
diff <(c_functions --defined-only "$2") <(c_functions --undefined-only "$3")
