#!/usr/bin/env bash
# Installs Debian's packages if a command is missing.
# Usage: need.sh COMMAND PACKAGE...
set -euo pipefail

command -v "$1" >/dev/null && exit
if [ "$(id -u)" != 0 ]; then
    echo "$1 is missing; run: sudo apt-get install ${*:2}" >&2
    exit 1
fi
apt-get update -qq
apt-get install -qq --no-install-recommends "${@:2}"
