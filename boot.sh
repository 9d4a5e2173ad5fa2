#!/bin/sh
# Generates ./configure.
set -e
cd "$(dirname "$0")"
for tool in autoreconf:autoconf automake:automake pkg-config:pkgconf; do
    if ! command -v "${tool%:*}" >/dev/null; then
        echo "$0: ${tool%:*} not found; install the package ${tool#*:}" >&2
        exit 1
    fi
done
exec autoreconf --install --force
