"""What a formula refuses, and where its message points."""

import numpy as np
import pytest

import kerngrad
from tests.support import uneven
from tests.support.formulas import Formula

OPERANDS = {
    "x": uneven(6),
    "w": uneven(4),
    "m": uneven((6, 4)),
    "k": np.array([1, 6, -1], np.int32),
}


def refusal(device, text, **more):
    with pytest.raises(kerngrad.Error) as caught:
        made = Formula(device, "parse", text, **more)
        made.run({name: value for name, value in OPERANDS.items() if f"{name}[" in text})
    return caught.value


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("y[i] := x[i] +@", "the formula ends here"),
        ("y[i] := x[i@; 2]", "expected `,` or `]`"),
        ("y[i] @x[i]", "`:=` for a new array"),
        ("y[i] := m[i]@[j]", "as in `x[i,j]`"),
        ("y[i] := m[i,@:]", "in place of a slice"),
        ("y[i] := @sum(m[i,j])", "not on the left is reduced"),
        ("y[i] := x[2@i]", "as in `2*i`"),
        ("y[i] := 0 < x[i] @< 1", "do not chain"),
        ("(@mean) s := x[i]", "no reduction"),
        ("(a, b -> a + b@) s := x[i]", "identity"),
        ("y[i] := @sine(x[i])", "no function is called `sine`"),
        ("y[i] := @sin(x[i], 2)", "takes 1 arguments, not 2"),
        ("y[i] := x[i] * @_", "after `|>`"),
        ("y[i] := m[i,j] |> _ * w[@j]", "`j`, which is reduced"),
        ("(a, b -> @x[int(a + b)]; 0) s := k[i]", "what the reduction has computed"),
        ("y[i] := m[i,@j] scan i", "cannot also reduce over `j`"),
        ("@y[i] := x[i], x[i]", "the left side has 1 components"),
        ("y[i,@j] := x[i]", "no axis gives `j` a range"),
        ("y[i] := @m[i]", "1 subscripts here, but its array has 2 axes"),
        (
            "y[i] := x[i] * w[@i]",
            "axis 0 of `x`, of length 6, and along axis 0 of `w`, of length 4",
        ),
        ("y[...] := x[...] * @w[...]", "`w` has length 4, but `x` has length 6"),
        ("y[i] := x[i@+1] for i in 0:6", "reaches 6, but axis 0 of `x` has length 6"),
        ("y[i] := x[@pad(2*i+j, 1)] * w[j]", "subtract the pad's width"),
        ("y[i] := m[i,@4]", "reaches 4"),
        ("y[i] := k[i] + @9223372036854775808", "does not fit an int64"),
        ("y[i] := x[@w[i]]", "whole number"),
        ("y[@k[i]] := 1", "make the array first"),
        ("(max) @x[k[i]] = i", "only a plain sum"),
        ("(@a, b -> a - b; 0) s := x[i]", "not associative"),
        ("(@a, b -> (a + b) / 2; 0) s := x[i]", "not associative"),
        ("(a, b -> a * b; @0) s := x[i]", "0 is not the operator's identity"),
        ("(a, b -> min(a, b); @0) s := x[i]", "identity"),
        ("y := " + "(" * 100 + "@" + "(" * 900, "nests more than 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_caret_marks_the_place(quick_device, marked, words):
    text, column = marked.replace("@", ""), marked.index("@")
    error = refusal(quick_device, text)
    first, line, caret = str(error).splitlines()
    assert words in first
    assert (error.line, error.column) == (1, column + 1)
    assert line[len(caret) - 1 :] == text[column:][:160]
    assert caret.endswith("^")


def test_an_operator_may_go_unchecked(quick_device):
    flags = np.array([0.0, 1, 0, 1])
    made = Formula(quick_device, "parse", "(a, b -> a*a + b - a*b; 0; unchecked) any := x[i]")
    assert made(x=flags) == 1


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("y[i] := x[k[i]]", "x"),
        ("(*) p := x[k[i]]", "x"),
        ("w[k[i]] += 1", "w"),
        ("y[i] := x[k[i] - 2]", "x"),
    ],
)
def test_an_index_out_of_range_is_an_error_and_the_device_goes_on(quick_device, text, name):
    error = refusal(quick_device, text)
    assert error.status == kerngrad.Status.KERNEL_FAULT
    assert f"axis 0 of `{name}` at " in str(error)
    assert f"its length is {OPERANDS[name].size}" in str(error)
    assert Formula(quick_device, "parse", "s := k[i]")(k=OPERANDS["k"]) == 6


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        ({}, "`x` is missing"),
        ({"x": OPERANDS["x"], "z": 1.0}, "`z` is not in the formula"),
        ({"x": OPERANDS["x"], "i": 1.0}, "write `$i`"),
        ({"x": 1.0}, "is given a number"),
    ],
)
def test_operands_are_checked_by_name(quick_device, operands, words):
    with pytest.raises(kerngrad.Error) as caught:
        Formula(quick_device, "parse", "s := x[i]").run(operands)
    assert words in str(caught.value)


def test_local_names_cannot_make_an_endless_expression(quick_device):
    doubling = ", ".join(f"t{i + 1} = t{i} * t{i}" for i in range(60))
    assert "more than 20000 parts" in str(
        refusal(quick_device, f"s := t60 where t0 = x[i], {doubling}")
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return a + b + threadIdx.x;", "looks at its thread"),
        ("return a - b;", "not associative"),
        ("return c;", "undeclared"),
    ],
)
def test_an_unfit_device_function(quick_device, tmp_path, body, words):
    (tmp_path / "f.cu").write_text(f"__device__ float f(float a, float b) {{ {body} }}")
    assert words in str(refusal(quick_device, "(f; 0) s := x[i]", file=tmp_path / "f.cu"))
