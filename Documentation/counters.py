# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Describes counters from the lists that lib/util/counter-list.h defines.

``.. counters:: LIST...`` becomes a definition list of the names in the JSON,
and ``.. metrics:: LIST...`` a line with the names of the metrics.  This
reads the headers as text, so the manual needs nothing compiled.
"""

import re
import textwrap
from pathlib import Path

LIB = Path(__file__).resolve().parents[1] / "lib"
DIRECTIVE = re.compile(r"^( *)\.\. (counters|metrics):: (.*)\n", re.M)
STRING = r'"(?:[^"\\]|\\.)*"'


def _entry(text):
    """Parses the arguments of one X()."""
    fields, options = [], {}
    for argument in re.findall(rf'(?:{STRING}|[^,"])+', text):
        strings = [re.sub(r"\\(.)", r"\1", string[1:-1])
                   for string in re.findall(STRING, argument)]
        if option := re.match(r"\s*\.(\w+) *=", argument):
            options[option[1]] = "".join(strings)
        else:
            fields.append("".join(strings) if strings else argument.strip())
    return {"kind": fields[0], "help": fields[-1], **options,
            "name": None if fields[-2] == "NULL" else fields[-2]}


def declarations():
    """Returns for each list its header and those entries that have a name."""
    lists = {}
    for path in sorted(LIB.rglob("*.h")):
        for name, body in re.findall(
                r"^#define (\w+_COUNTERS)\(X\)(.*)",
                path.read_text(encoding="utf-8").replace("\\\n", ""), re.M):
            # Parentheses may nest once, as in sizeof().
            entries = map(_entry, re.findall(
                rf'\bX\(((?:{STRING}|\([^()]*\)|[^()"])*)\)', body))
            lists[name] = path, [entry for entry in entries if entry["name"]]
    return lists


def _counters(entries):
    return "\n".join(
        f"``{entry['name']}``\n  {entry['help']} {entry.get('note', '')}\n"
        for entry in entries)


def _metrics(entries):
    def describe(entry):
        remark = (f" (with ``{entry['label']}``)" if "label" in entry
                  else " (a histogram with no sum)"
                  if entry["kind"] == "HISTOGRAM" else "")
        return f"``{entry['metric']}``{remark}"

    names = [describe(entry) for entry in entries if "metric" in entry]
    return ", ".join(names) + ".\n" if names else ""


def expand(page, note_header=lambda path: None):
    """Returns 'page' with its directives replaced."""
    lists = declarations() if DIRECTIVE.search(page) else {}

    def replace(match):
        entries = []
        for name in match[3].split():
            if name not in lists:
                raise ValueError(f"no header in {LIB} defines {name}")
            note_header(str(lists[name][0]))
            entries += lists[name][1]
        describe = _counters if match[2] == "counters" else _metrics
        return textwrap.indent(describe(entries), match[1])

    return DIRECTIVE.sub(replace, page)


def setup(app):
    def source_read(app, docname, source):
        source[0] = expand(source[0], app.env.note_dependency)

    app.connect("source-read", source_read)
    return {"parallel_read_safe": True}
