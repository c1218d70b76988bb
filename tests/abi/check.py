"""Holds the public headers and the shared libraries to the interface that interface.txt lists.

usage: check.py BUILD_FOLDER [--update]
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, TranslationUnit

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"
LISTING = HERE / "interface.txt"


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def struct_facts(node: Cursor) -> Iterator[str]:
    fields = list(node.type.get_fields())
    for field in fields:
        offset = node.type.get_offset(field.spelling) // 8
        yield f"field {node.spelling}.{field.spelling} at {offset}: {field.type.spelling}"
    kind = "least size" if fields[0].spelling == "struct_size" else "size"
    yield f"{kind} {node.spelling}: {node.type.get_size()}"


def macro_fact(node: Cursor) -> str:
    """Programs compile a number in, so its value is a part of the interface. The version's is not."""
    body = "".join(token.spelling for token in list(node.get_tokens())[1:])
    is_number = re.fullmatch(r"[-+*<()\d]+", body) and not node.spelling.startswith("SLW_VERSION_")
    return f"macro {node.spelling}: {body}" if is_number else f"macro {node.spelling}"


def facts_of(node: Cursor) -> Iterator[str]:
    if node.kind == CursorKind.FUNCTION_DECL:
        yield f"function {node.spelling}: {node.type.spelling}"
    elif node.kind == CursorKind.TYPEDEF_DECL:
        yield f"type {node.spelling}: {node.underlying_typedef_type.spelling}"
    elif node.kind == CursorKind.STRUCT_DECL and node.is_definition():
        yield from struct_facts(node)
    elif node.kind == CursorKind.ENUM_DECL:
        yield from (f"constant {item.spelling}: {item.enum_value}" for item in node.get_children())
    elif node.kind == CursorKind.MACRO_DEFINITION and node.spelling.startswith("SLW_"):
        yield macro_fact(node)


def header_facts() -> set[str]:
    source = "".join(f'#include "{header}"\n' for header in sorted(INCLUDE.glob("slimwire/*.h")))
    flags = [f"-I{INCLUDE}", "-isystem", output_of("cc", "-print-file-name=include").strip()]
    flags += output_of("pkg-config", "--cflags", "mpi-c").split()
    unit = Index.create().parse(
        "all.c", flags, [("all.c", source)], TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    )
    if errors := [str(found) for found in unit.diagnostics if found.severity >= Diagnostic.Error]:
        sys.exit("\n".join(errors))
    ours = (node for node in unit.cursor.get_children() if str(node.location.file).startswith(str(INCLUDE)))
    return {fact for node in ours for fact in facts_of(node)}


def library_facts(libraries: list[Path]) -> set[str]:
    return {
        f"export {library.name} {line.split()[-1]}"
        for library in libraries
        for line in output_of("nm", "--dynamic", "--defined-only", str(library)).splitlines()
        if "slw_private_table" not in line  # Its name changes with each release.
    }


def fields_in_padding(listed: set[str], present: set[str]) -> Iterator[str]:
    """The new fields that lie where compiled programs have padding, which may hold anything."""
    sizes = re.findall(r"least size (\w+): (\d+)", "\n".join(listed))
    for fact in present - listed:
        field = re.match(r"field (\w+)\.\w+ at (\d+)", fact)
        if field and any(name == field[1] and int(field[2]) < int(size) for name, size in sizes):
            yield fact


def main() -> int:
    libraries = sorted(Path(sys.argv[1]).glob("lib/libslimwire*.so.[0-9]"))
    listed = set(LISTING.read_text().splitlines()) if LISTING.exists() else set()
    present = header_facts() | library_facts(libraries)
    if not any("cuda" in library.name for library in libraries):
        present |= {fact for fact in listed if fact.startswith("export libslimwire_cuda")}
    present |= {fact for fact in listed if fact.startswith("least size")}

    if misplaced := sorted(fields_in_padding(listed, present)):
        print("These lie within the struct's earlier size:", *misplaced, sep="\n  ")
        return 1
    if lost := sorted(listed - present):
        print("Programs that use these would break:", *lost, sep="\n  ")
        return 1
    if "--update" in sys.argv:
        LISTING.write_text("".join(f"{fact}\n" for fact in sorted(present)))
    elif new := sorted(present - listed):
        print("These are new. To keep them for good, run ./dev abi --update:", *new, sep="\n  ")
        return 1
    print(f"The interface holds: {len(present)} facts.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
