"""The ctypes declarations against the C headers, by the C compiler."""

import ctypes
import re
import subprocess

import pytest
from support import ROOT

from slimwire import _abi, _ffi

PREAMBLE = """
#include <slimwire/slimwire.h>
#include <slimwire/cuda.h>
#include <slimwire/cuda_sample.h>
#define KIND(x) _Generic((x), float: 'f', double: 'f', int32_t: 'i', int64_t: 'i', uint32_t: 'u', \\
                         uint64_t: 'u', char *: 's', const char *: 's', default: 'p')
"""
HEADERS = re.sub(r"(?s)/\*.*?\*/", "", "".join(map(type(ROOT).read_text, ROOT.glob("include/slimwire/*.h"))))


def kinds(declared):
    """The values of KIND that `declared` can stand for."""
    if declared in (ctypes.c_int, _ffi.Status):
        return "iu"  # Enumerations are unsigned.
    if declared is ctypes.c_char_p or issubclass(declared, ctypes.Array):
        return "s"
    return {"f": "f", "d": "f", "l": "i", "L": "u", "I": "u"}.get(str(getattr(declared, "_type_", "")), "ps")


def matches(expression, declared):
    same_kind = " || ".join(f"KIND({expression}) == '{kind}'" for kind in kinds(declared))
    return f"sizeof({expression}) == {ctypes.sizeof(declared)} && ({same_kind})"


def compile_claims(claims):
    source = PREAMBLE + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def struct_claims(name, struct):
    yield f"sizeof(slw_{name}) == {ctypes.sizeof(struct)}"
    for field, declared in struct._fields_:
        yield f"offsetof(slw_{name}, {field}) == {getattr(struct, field).offset}"
        yield matches(f"((slw_{name} *)0)->{field}", declared)


def test_structs():
    compile_claims(claim for name, struct in _abi.STRUCTS.items() for claim in struct_claims(name, struct))


def test_a_wrong_field_would_be_noticed():
    fields = [(name, ctypes.c_int64 if name == "rate" else kind) for name, kind in _abi.Link._fields_]
    with pytest.raises(AssertionError, match="rate"):
        compile_claims(struct_claims("link", type("link", (ctypes.Structure,), {"_fields_": fields})))


def test_functions():
    claims = []
    for library in _abi.core, _abi.cuda:
        for name, (result, parameters) in library.signatures.items():
            returned, listed = re.search(rf"SLW_API ([\w *]+)\bslw_{name}\(([^)]*)\)", HEADERS).groups()
            types = [re.sub(r"\w+(\[\w*\])?\s*$", lambda m: "*" * bool(m[1]), p) for p in listed.split(",")]
            types = [] if listed == "void" else types
            assert len(types) == len(parameters), name
            assert (returned == "slw_status ") == (result is _ffi.Status), name
            assert (returned == "void ") == (result is None), name
            for c_type, declared in zip([returned, *types], [result, *parameters.values()], strict=True):
                if declared is not None:
                    claims.append(
                        f"sizeof(&slw_{name}) && " + matches(f"({' '.join(c_type.split())})0", declared)
                    )
    compile_claims(claims)


def test_constants():
    enumerations = {
        "SLW_": _abi.DTYPES,
        "SLW_LINK_": _abi.LINK_CLASSES,
        "SLW_CUDA_": _abi.CUDA_TRANSPORTS,
        "SLW_COST_": _abi.COST_KINDS,
        "SLW_DRAW_": _abi.DRAWS,
    }
    claims = [
        f"{p}{name.upper()} == {i}" for p, names in enumerations.items() for i, name in enumerate(names)
    ]
    claims += [
        f"SLW_{name} == {getattr(_abi, name)}"
        for name in (
            "SCHEDULER_ZERO",
            "FRAME_HEADER_SIZE",
            "FRAME_MAX_DIMS",
            "CUDA_MAX_ROWS",
            "CUDA_MAX_TOP_LOGPROBS",
            "WORKER_MAX_TOP",
        )
    ]
    compile_claims([*claims, f"sizeof(slw_unique_id) == {_abi.UNIQUE_ID_SIZE}"])
    statuses = re.findall(r"SLW_ERR_\w+ = (\d+)", HEADERS)
    assert list(map(int, statuses)) == list(range(1, len(_ffi.ERRORS) + 1))
