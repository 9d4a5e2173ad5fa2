# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash

_ovs_spillway() {
    local line=${COMP_LINE:0:COMP_POINT}
    local word=${line##*[[:space:]]}
    local words="--help --version --json --target= --timeout="

    case $word in
    --db=* | --program=* | --target=* | --sysroot=* | --write=*)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "${word##*[=:]}")
        return
        ;;
    --by=*)
        mapfile -t COMPREPLY < <(compgen -W "bytes packets entries" \
            -- "${word#*=}")
        return
        ;;
    esac

    case $line in
    *" check "*) words+=" --db= --interval= --sysroot=" ;;
    *" top "*) words+=" --interval= --once" ;;
    *" metrics "*) words+=" --listen" ;;
    *" trace "*) words+=" --count= --duration= --write=" ;;
    *" talkers "*) words+=" --by= --count= --db=" ;;
    *" restart "*) words+=" --program=" ;;
    *) words+=" check top metrics trace talkers restart" ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
    if [[ ${COMPREPLY[0]-} == *= ]]; then
        compopt -o nospace 2>/dev/null
    fi
}

complete -F _ovs_spillway ovs-spillway
