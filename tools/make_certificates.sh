#!/usr/bin/env bash
# Makes a cluster's certificates in FOLDER: an authority, unless one is there, and NAME.crt and NAME.key for each NAME.
# A task's NAME is the host by which the cluster lists it, as a DNS name or an IP address. A client's is any.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 FOLDER NAME..." >&2 && exit 2; }
mkdir -p "$1" && cd "$1" && shift
umask 077

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825)
[ -f ca.key ] || openssl req -x509 "${new_key[@]}" -subj '/CN=Runnel cluster' -keyout ca.key -out ca.crt 2> /dev/null
for name in "$@"; do
  [[ $name =~ ^[A-Za-z0-9.:_-]+$ ]] || { echo "'$name' is not a host's name or address" >&2 && exit 2; }
  [[ $name =~ ^[0-9.]+$ || $name == *:* ]] && kind=IP || kind=DNS
  openssl req -x509 "${new_key[@]}" -CA ca.crt -CAkey ca.key -subj '/CN=Runnel task' -keyout "./$name.key" -out "./$name.crt" \
    -addext "subjectAltName=$kind:$name" -addext basicConstraints=critical,CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth 2> /dev/null
done
