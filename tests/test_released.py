"""A program written against a release keeps working: each line of released.txt must stay true.

For a new release, `python -m tests.test_released` adds what is new. No line is ever taken out.
"""

import enum
import inspect
import json
import re
import subprocess
from pathlib import Path

import kerngrad
from tests.support.metal import find_clang

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests" / "released.txt"
MADE_BY_USERS = {"Device", "Example", "Kernel", "Launch", "Source", "Spec", "Tangent"}
GROWING_STRUCTS = {"kg_parameter"}  # the library fills it in, so it may gain fields at its end


def enum_facts(node):
    for constant in node["inner"]:
        if constant["kind"] == "EnumConstantDecl":
            yield f"c constant {constant['name']} = {constant['inner'][0]['value']}"


def struct_facts(node):
    fields = [field for field in node["inner"] if field["kind"] == "FieldDecl"]
    for index, field in enumerate(fields):
        yield f"c field {node['name']}.{field['name']} is {index}: {field['type']['qualType']}"
    if node["name"] not in GROWING_STRUCTS:
        yield f"c struct {node['name']} has {len(fields)} fields"


def header_facts():
    flags = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc"]
    dump = subprocess.check_output([find_clang(), *flags, ROOT / "include" / "kerngrad.h"])
    for node in json.loads(dump)["inner"]:
        kind, name = node["kind"], node.get("name", "")
        if kind == "EnumDecl" and node["inner"][0]["name"].startswith("KG_"):
            yield from enum_facts(node)
        elif kind == "RecordDecl" and name.startswith("kg_") and node.get("completeDefinition"):
            yield from struct_facts(node)
        elif kind in ("FunctionDecl", "TypedefDecl") and name.startswith("kg_"):
            yield f"c {name}: {node['type']['qualType']}".replace("_Bool", "bool")


def signature_facts(name, function):
    """Parameters may be added if they have a default, and come last or by keyword alone."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"python {name} needs ({', '.join(p.name for p in named if p.default is p.empty)})"
    for index, parameter in enumerate(parameters):
        if parameter not in named:
            yield f"python {name} takes any {parameter.kind.description.split()[1]} arguments"
        elif parameter.default is not parameter.empty:
            place = "a keyword" if parameter.kind == parameter.KEYWORD_ONLY else index
            yield f"python {name} takes {parameter.name}={parameter.default!r} as {place}"


def class_facts(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"python {name}.{member.name} = {member.value}" for member in cls)
        return
    yield from (f"python {name}.{field}" for field in getattr(cls, "__dataclass_fields__", ()))
    for attribute, member in inspect.getmembers(cls):
        if attribute.startswith("_") and not (attribute == "__init__" and name in MADE_BY_USERS):
            continue
        if inspect.isfunction(member):
            yield from signature_facts(f"{name}.{attribute}", member)
        elif isinstance(member, property):
            yield f"python {name}.{attribute}"


def python_facts():
    for name in kerngrad.__all__:
        member = getattr(kerngrad, name)
        yield f"python {name}"
        yield from (class_facts if inspect.isclass(member) else signature_facts)(name, member)


def command_facts(command):
    usage = subprocess.check_output([command, "--help"], text=True)
    yield from (f"command {name}" for name in re.findall(r"^.{7}kerngrad ([a-z]+) ", usage, re.M))
    yield from (f"flag {flag}" for flag in re.findall(r"(?<![\w-])--?[A-Za-z][a-z-]*", usage))
    line = [command, "diff", ROOT / "examples" / "damped.cu", "-o", "unwritten.cu"]
    for kind, mistake in ("option", "--option=none=1"), ("pass", "--disable=none"):
        refusal = subprocess.run([*line, mistake], capture_output=True, text=True).stderr
        yield from (
            f"{kind} {name}" for name in refusal.split("choose from")[1].replace(",", " ").split()
        )


def current_facts(command):
    return {*header_facts(), *python_facts(), *command_facts(command)}


def test_all_that_was_released_is_still_there(command):
    released = RELEASED.read_text().splitlines()
    assert "command grad" in released
    assert sorted(set(released) - current_facts(command)) == []


if __name__ == "__main__":
    facts = current_facts(kerngrad.library_path().parent / "kerngrad")
    facts.update(RELEASED.read_text().splitlines())
    RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
