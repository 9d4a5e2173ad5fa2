# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# usage: awk -v dir=TREE -f place-hunks.awk PATCH
#
# Prints PATCH with the line numbers that its hunks have in TREE.
#
# patch(1) takes the nearest match, so a short context can land in the wrong
# function, and a long one breaks whenever a line near it changes.  Here the
# name after a hunk's "@@" says which function, struct or variable it is for,
# and its old lines must occur exactly once there.  A hunk with no name is for
# the lines before the first definition.  In an Autotest file, the name is a
# test's title or a macro's name.  The numbers in PATCH are ignored.

function fail(message) {
    print FILENAME ": " file ": " message > "/dev/stderr"
    failed = 1
}

# Returns the name that 'line' defines.  A bare name stands for itself.
function defined_name(line) {
    if (file ~ /\.at$/) {
        gsub(/^[^[]*\[|\].*/, "", line)
        return line
    }
    sub(/ *[[({=].*/, "", line)
    sub(/.*[ *]/, "", line)
    return line
}

# Reads 'file' into text[], and the name that each line is under into scope[].
function load(    path, line, current, status) {
    path = dir "/" file
    n_lines = shift = 0
    current = ""
    while ((status = (getline line < path)) > 0) {
        if (file ~ /\.at$/ ? line ~ /^(AT_SETUP|m4_define)\(/ \
                           : line ~ /^[A-Za-z_].*[({]/) {
            current = defined_name(line)
        }
        text[++n_lines] = line
        scope[n_lines] = current
    }
    close(path)
    if (status < 0) {
        fail("no such file")
    }
}

function matches_at(start,    i) {
    for (i = 0; i < n_old; i++) {
        if (start + i > n_lines || text[start + i] != old[i + 1]) {
            return 0
        }
    }
    return 1
}

# Prints the hunk in body[], if there is one.  Its place is then exact, so the
# context is left out: patch(1) refuses one that is longer before than after.
function flush(    i, n, start, first, last, n_from, n_to, to) {
    if (!in_hunk) {
        return
    }
    in_hunk = 0

    for (i = 1; i <= n_lines; i++) {
        if (scope[i] == name && matches_at(i)) {
            start = i
            n++
        }
    }
    if (n != 1) {
        fail("the hunk at line " hunk_line " matches " (n + 0) " places in " \
             (name == "" ? "the head of the file" : name))
        return
    }

    for (first = 1; body[first] ~ /^ / && first < n_body; first++) {
        start++
    }
    for (last = n_body; body[last] ~ /^ / && last > first; last--) {
        continue
    }
    for (i = first; i <= last; i++) {
        n_from += body[i] !~ /^\+/
        n_to += body[i] !~ /^-/
    }

    # An empty range is numbered by the line before it.
    to = start + shift
    printf "@@ -%d,%d +%d,%d @@\n", start - !n_from, n_from, to - !n_to, n_to
    for (i = first; i <= last; i++) {
        print body[i]
    }
    shift += n_to - n_from
}

/^--- a\// {
    flush()
    print
    next
}

/^\+\+\+ b\// {
    file = substr($2, 3)
    load()
    print
    next
}

/^@@/ {
    flush()
    name = $0
    sub(/^@@[^@]*@@ */, "", name)
    name = defined_name(name)
    in_hunk = 1
    hunk_line = FNR
    n_body = n_old = 0
    next
}

# An editor may have taken the space from an empty line of context.
in_hunk && /^([-+ ]|$)/ {
    body[++n_body] = $0 == "" ? " " : $0
    if ($0 !~ /^\+/) {
        old[++n_old] = substr($0, 2)
    }
    next
}

in_hunk && !/^(diff|index) / {
    fail("line " FNR " starts with none of \"+\", \"-\" and \" \"")
}

END {
    flush()
    exit failed
}
