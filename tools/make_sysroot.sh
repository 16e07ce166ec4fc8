#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of Runnel's libraries into a folder. It needs no root, and leaves the system's own
# packages alone.
set -euo pipefail

sysroot=$(realpath -m "${1:?usage: $0 FOLDER}")
state=$sysroot.apt
mkdir -p "$sysroot" "$state/lists/partial" "$state/archives/partial"
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")

mapfile -t libraries < <("$(dirname "$0")/install_packages.sh" build --list | grep -e '-dev$')
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends libstdc++-12-dev "${libraries[@]}"
for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done

# An absolute link would lead out of the folder.
find "$sysroot" -type l -lname '/*' | while read -r link; do ln -sfnr "$sysroot$(readlink "$link")" "$link"; done
