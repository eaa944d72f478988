"""Expressions as one vectorised loop over an image, compiled for this processor by LLVM."""

import ctypes
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import count

import llvmlite.binding as llvm
import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.fusion.expressions import SCALARS, Expr, Plane
from srmamba_ros.core.fusion.threads import follow_torch, share_rows

LANES = 8
AHEAD = 2 * LANES
WORTH_THREADS = 8e6
"""Instructions, times pixels. Less is done before another thread has woken."""
VECTORS = {scalar: f"<{LANES} x {scalar}>" for scalar in ("float", "i1", "i32", "i8", "i16")}
F, M, N, B, H = VECTORS.values()
INTRINSICS = {
    "abs": ("fabs", 1),
    "sqrt": ("sqrt", 1),
    "floor": ("floor", 1),
    "round": ("nearbyint", 1),
    "copysign": ("copysign", 2),
    "fma": ("fmuladd", 3),
}
INSTRUCTIONS = {
    **{op: f"f{op} {F} {{}}, {{}}" for op in ("add", "sub", "mul", "div")},
    **{op: f"fcmp o{op} {F} {{}}, {{}}" for op in ("lt", "le", "eq")},
    **{op: f"{op} {M} {{}}, {{}}" for op in ("and", "or")},
    "neg": f"fneg {F} {{}}",
    "not": f"icmp eq {M} {{}}, zeroinitializer",
    **{
        op: f"call {F} @llvm.{name}.v{LANES}f32({', '.join([F + ' {}'] * arity)})"
        for op, (name, arity) in INTRINSICS.items()
    },
}
DECLARATIONS = "\n".join(
    f"declare {F} @llvm.{name}.v{LANES}f32({', '.join([F] * arity)})"
    for name, arity in INTRINSICS.values()
)
# The last vector of a row overlaps the one before it, so that none reaches past the end.
LOOP = """
declare void @llvm.prefetch.p0i8(i8*, i32, i32, i32)
define void @{name}(i64 %address, i64 %first_row, i64 %end_row) {{
start:
  %numbers = inttoptr i64 %address to i64*
  %rows = load i64, i64* %numbers
  %second = getelementptr i64, i64* %numbers, i64 1
  %columns = load i64, i64* %second
  %last = sub i64 %columns, {lanes}
  br label %each_row
each_row:
  %row = phi i64 [%first_row, %start], [%next_row, %row_done]
  {for_row}
  br label %each_vector
each_vector:
  %place = phi i64 [0, %each_row], [%next_place, %each_vector]
  %goes_on = icmp slt i64 %place, %last
  %column = select i1 %goes_on, i64 %place, i64 %last
  {for_vector}
  %next_place = add i64 %place, {lanes}
  br i1 %goes_on, label %each_vector, label %row_done
row_done:
  %next_row = add i64 %row, 1
  %has_rows = icmp slt i64 %next_row, %end_row
  br i1 %has_rows, label %each_row, label %done
done:
  ret void
}}
"""
ADDRESS, ROWS, COLUMNS, STRIDES = range(4)
"""The numbers that describe a tensor to the loop. Strides go from the rows' outwards."""
_serials = count()


class Kernel:
    def __init__(self, stores: Sequence[tuple[Plane, Expr]]) -> None:
        source = _Source()
        for plane, value in stores:
            source.store(plane, value)
        self.read, self._reach, self._numbers = source.read, source.reach, list(source.numbers)
        self.reach = max(self._reach.values())
        self._address, self._length = _compile(source), len(source)
        self._loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self._address)

    def __call__(self, tensors: Sequence[Tensor], rows: int, columns: int) -> None:
        """Each tensor of `read`, and each that is stored to, has that many columns or one."""
        ready = {place: _readable(tensors[place], reach) for place, reach in self._reach.items()}
        facts = {
            place: (each.data_ptr(), *each.shape[-2:], *each.stride()[-2::-1])
            for place, each in ready.items()
        }
        numbers = array("q", [rows, columns, *[facts[place][n] for place, n in self._numbers]])
        parts = min(follow_torch(), rows) if self._length * rows * columns > WORTH_THREADS else 1
        if parts > 1:
            share_rows(self._address, numbers.buffer_info()[0], rows, parts)
        else:
            self._loop(numbers.buffer_info()[0], 0, rows)


def _readable(tensor: Tensor, reach: int) -> Tensor:
    """As one of the `SCALARS`, in rows that go on around the turn for `reach` columns each way."""
    if tensor.dtype not in SCALARS:
        tensor = tensor.float()
    if reach:
        tensor = torch.cat([tensor[..., -reach:], tensor, tensor[..., :reach]], dim=-1)
        return tensor.contiguous()[..., reach:-reach]
    return tensor if tensor.stride(-1) == 1 or tensor.shape[-1] == 1 else tensor.contiguous()


def _compile(source: "_Source") -> int:
    """The loop's address. It lives as long as the process."""
    name, engine = f"formula{next(_serials)}", _engine()
    module = llvm.parse_assembly(source.text(name))
    engine.add_module(module)
    engine.finalize_object()
    address = engine.get_function_address(name)
    engine.remove_module(module)
    return address


@cache
def _engine() -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


class _Source:
    """Writes each instruction once, and outside the inner loop if it is the same along a row."""

    def __init__(self) -> None:
        self.read: set[int] = set()
        """The tensors that are loaded at the pixel, and so give the image its size."""
        self.reach: dict[int, int] = {}
        self.numbers: dict[tuple[int, int], int] = {}
        self._names: dict[Expr | str, str] = {}
        self._lines: tuple[list[str], list[str]] = [], []

    def __len__(self) -> int:
        return len(self._lines[True])

    def text(self, name: str) -> str:
        for_row, for_vector = ("\n  ".join(lines) for lines in self._lines)
        loop = LOOP.format(name=name, lanes=LANES, for_row=for_row, for_vector=for_vector)
        return DECLARATIONS + loop

    def store(self, plane: Plane, value: Expr) -> None:
        name, kind = self._value(value), VECTORS[plane.scalar]
        name = self._emit(f"zext {M} {name} to {B}", value.varies) if value.is_mask else name
        self._lines[True].append(f"store {kind} {name}, {self._pointer(plane, 0, 0)}, align 1")

    def _emit(self, instruction: str, varies: bool = False) -> str:
        if instruction not in self._names:
            self._names[instruction] = f"%v{len(self._names)}"
            self._lines[varies].append(f"{self._names[instruction]} = {instruction}")
        return self._names[instruction]

    def _value(self, value: Expr) -> str:
        if value not in self._names:
            self._names[value] = self._compute(value)
        return self._names[value]

    def _compute(self, value: Expr) -> str:
        op, varies = value.op, value.varies
        if op == "constant":
            return _constant("float", f"0x{np.float64(np.float32(*value.args)).view('u8'):016X}")
        if op == "load":
            return self._load(*value.args)
        if op == "inside":
            row = self._emit(f"add i64 %row, {value.args[0]}")
            return self._splat("i1", self._emit(f"icmp ult i64 {row}, %rows"))
        names = [self._value(arg) for arg in value.args if isinstance(arg, Expr)]
        if op == "sample":
            return self._sample(value.args[0], names, varies)
        if op == "select":
            kind = M if value.is_mask else F
            return self._emit(
                f"select {M} {names[0]}, {kind} {names[1]}, {kind} {names[2]}", varies
            )
        if op in _ON_BITS:
            return self._chain(_ON_BITS[op], names[0], varies)
        return self._emit(INSTRUCTIONS[op].format(*names), varies)

    def _chain(self, steps: Sequence[str], name: str, varies: bool) -> str:
        for step in steps:
            name = self._emit(step.format(name), varies)
        return name

    def _load(self, plane: Plane, rows: int, columns: int) -> str:
        self.read.add(plane.tensor)
        kind = VECTORS[plane.scalar] if plane.is_wide else plane.scalar
        pointer = self._pointer(plane, rows, columns)
        name = self._emit(f"load {kind}, {pointer}, align 1", plane.is_wide)
        name = name if plane.is_wide else self._splat(plane.scalar, name)
        return self._chain(_AS_VALUE[plane.scalar], name, plane.is_wide)

    def _sample(self, plane: Plane, indices: list[str], varies: bool) -> str:
        """Whatever the indices are, NaN included, it reads inside the plane."""

        def each(instruction: str) -> str:
            return self._emit(instruction, varies)

        def lanes(fact: int) -> str:
            return self._splat("i32", self._emit(f"trunc i64 {self._fact(plane, fact)} to i32"))

        bounded = []
        for index, size in zip(indices, (lanes(ROWS), lanes(COLUMNS)), strict=True):
            whole = each(f"freeze {N} {each(f'fptosi {F} {index} to {N}')}")
            inside = each(f"icmp ult {N} {whole}, {size}")
            bounded.append(each(f"select {M} {inside}, {N} {whole}, {N} zeroinitializer"))
        offsets = each(f"add {N} {each(f'mul {N} {bounded[0]}, {lanes(STRIDES)}')}, {bounded[1]}")
        first, name = self._element(plane, "0"), "undef"
        for lane in range(LANES):
            offset = each(f"extractelement {N} {offsets}, i32 {lane}")
            pointer = each(f"getelementptr float, float* {first}, i32 {offset}")
            found = each(f"load float, float* {pointer}")
            name = each(f"insertelement {F} {name}, float {found}, i32 {lane}")
        return name

    def _pointer(self, plane: Plane, rows: int, columns: int) -> str:
        """Rows past either end are read at the first, and so a plane of one row stands for all."""
        row = self._emit(f"add i64 %row, {rows}")
        inside = self._emit(f"icmp ult i64 {row}, {self._fact(plane, ROWS)}")
        first = self._element(plane, self._emit(f"select i1 {inside}, i64 {row}, i64 0"))
        self.reach[plane.tensor] = max(self.reach[plane.tensor], abs(columns))
        scalar, vector = plane.scalar, VECTORS[plane.scalar]
        if not plane.is_wide:
            return f"{scalar}* {first}"
        column = self._emit(f"add i64 %column, {columns}", True)
        element = self._emit(f"getelementptr {scalar}, {scalar}* {first}, i64 {column}", True)
        if not columns:
            self._prefetch(scalar, element)
        return f"{vector}* {self._emit(f'bitcast {scalar}* {element} to {vector}*', True)}"

    def _prefetch(self, scalar: str, element: str) -> None:
        """A loop has more streams than the processor follows by itself."""
        ahead = self._emit(f"getelementptr {scalar}, {scalar}* {element}, i64 {AHEAD}", True)
        ahead = self._emit(f"bitcast {scalar}* {ahead} to i8*", True)
        line = f"call void @llvm.prefetch.p0i8(i8* {ahead}, i32 0, i32 3, i32 1)"
        if line not in self._names:
            self._names[line] = ""
            self._lines[True].append(line)

    def _element(self, plane: Plane, row: str) -> str:
        """The address of the first in a row."""
        scalar = plane.scalar
        pointer = self._emit(f"inttoptr i64 {self._fact(plane, ADDRESS)} to {scalar}*")
        for fact, index in enumerate((row, *plane.place[::-1]), STRIDES):
            offset = self._emit(f"mul i64 {self._fact(plane, fact)}, {index}")
            pointer = self._emit(f"getelementptr {scalar}, {scalar}* {pointer}, i64 {offset}")
        return pointer

    def _fact(self, plane: Plane, fact: int) -> str:
        self.reach.setdefault(plane.tensor, 0)
        place = self.numbers.setdefault((plane.tensor, fact), 2 + len(self.numbers))
        pointer = self._emit(f"getelementptr i64, i64* %numbers, i64 {place}")
        return self._emit(f"load i64, i64* {pointer}")

    def _splat(self, scalar: str, name: str) -> str:
        vector = VECTORS[scalar]
        first = self._emit(f"insertelement {vector} undef, {scalar} {name}, i32 0")
        return self._emit(f"shufflevector {vector} {first}, {vector} undef, {N} zeroinitializer")


@cache
def _constant(scalar: str, value: object) -> str:
    return f"<{', '.join([f'{scalar} {value}'] * LANES)}>"


_AS_VALUE = {
    "float": [],
    "i8": [f"icmp ne {B} {{}}, zeroinitializer"],
    "i16": [
        f"zext {H} {{}} to {N}",
        f"shl {N} {{}}, {_constant('i32', 16)}",
        f"bitcast {N} {{}} to {F}",
    ],
}
"""A bfloat16 is the upper half of a float32."""
_BIAS, _MANTISSA = _constant("i32", 127), _constant("i32", 23)
_ON_BITS = {
    "exp2": [
        f"fptosi {F} {{}} to {N}",
        f"freeze {N} {{}}",
        f"add {N} {{}}, {_BIAS}",
        f"shl {N} {{}}, {_MANTISSA}",
        f"bitcast {N} {{}} to {F}",
    ],
    "log2": [
        f"bitcast {F} {{}} to {N}",
        f"lshr {N} {{}}, {_MANTISSA}",
        f"sub {N} {{}}, {_BIAS}",
        f"sitofp {N} {{}} to {F}",
    ],
}
"""Two to a whole power, and the whole part of a logarithm."""
