"""Write loops as functions in LLVM's IR: https://llvm.org/docs/LangRef.html."""

import math
import struct

import numpy as np

from flowgauge.models.engines.native.memory import Memory
from flowgauge.models.engines.native.values import DOUBLE, FLOAT, WHOLE, Value

PARAMETERS = "ptr noalias %scratch, ptr noalias %constants"
LONG_RANKING = 8  # few terms enter a ranking of this many, so it pays to ask first
_TYPES = {FLOAT: "float", DOUBLE: "double", WHOLE: "i32"}
# For fractions, and for whole numbers. `contract` lets a product and a sum become one instruction.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add"),
    "subtract": ("fsub contract", "sub"),
    "multiply": ("fmul contract", "mul"),
    "divide": ("fdiv", None),
    "shift_right": (None, "ashr"),
}
_COMPARISONS = {
    "equal": ("fcmp oeq", "icmp eq"),
    "less": ("fcmp olt", "icmp slt"),
    "at_most": ("fcmp ole", "icmp sle"),
}
_INTRINSICS = {"abs": "fabs", "round": "rint"} | {
    name: name for name in ("floor", "sqrt", "exp", "log", "sin")
}


def write_module(loops: list[str], buffers: list[Value], block: int) -> str:
    """`run` takes each block of rows through all loops. `buffers` hold a block's input, then its outputs."""
    copies = []
    for at, buffer in enumerate(buffers):
        row_bytes = math.prod(buffer.shape) // block * buffer.dtype.itemsize
        ends = f"ptr %inside{at}", f"ptr %outside{at}"
        copies.append(f"""
            %inside{at} = getelementptr i8, ptr %scratch, i64 {buffer.cells.flat[0] * buffer.dtype.itemsize}
            %outside{at} = getelementptr [{row_bytes} x i8], ptr %array{at}, i64 %first
            %bytes{at} = mul i64 %rows, {row_bytes}
            call void @llvm.memcpy({", ".join(ends[::-1] if at else ends)}, i64 %bytes{at}, i1 false)""")
    arrays = ", ".join(f"ptr %array{at}" for at in range(len(buffers)))
    calls = [f"call void @loop{at}(ptr %scratch, ptr %constants)" for at in range(len(loops))]
    functions = [
        f"define void @loop{at}({PARAMETERS}) nounwind {{\n{body}\n}}" for at, body in enumerate(loops)
    ]
    return f"""{"\n".join(functions)}
        define void @run(i64 %count, {PARAMETERS}, {arrays}) nounwind {{
        entry: br label %block
        block:
            %first = phi i64 [0, %entry], [%next, %block]
            %left = sub i64 %count, %first
            %rows = call i64 @llvm.umin(i64 %left, i64 {block})
            {"\n".join([copies[0], *calls, *copies[1:]])}
            %next = add i64 %first, {block}
            %more = icmp ult i64 %next, %count
            br i1 %more, label %block, label %end
        end: ret void
        }}"""


def write_loop(operation: str, value: Value, bounds: np.ndarray, results: list[Value], memory: Memory) -> str:
    """The body of a function that reduces `value`, of shape [steps, vectors, lanes, terms], into `results`.

    Each step works on several vectors at once, which share what they load and do not wait for each other.
    `bounds` has each step's first term, and then the one after its last.
    """
    steps, vectors, lanes, terms = value.shape
    writer = _Writer(memory, lanes)
    first, end = map(writer.bound, bounds)
    before_terms, writer.lines = writer.lines, []
    totals = [[f"%total{vector}.{at}" for at in range(len(results))] for vector in range(vectors)]
    news = []
    for vector, old in enumerate(totals):
        term = writer.value(value, vector)
        if operation == "top":
            news.append(writer.ranked(value.dtype, term, old))
        else:
            news.append([term if terms == 1 else writer.apply(operation, value.dtype, old[0], term)])
    inner, starts, writer.lines = writer.lines, [], []
    for vector, (old, new) in enumerate(zip(totals, news, strict=True)):
        for result, before, after in zip(results, old, new, strict=True):
            kind = writer.kind(result.dtype)
            start = writer.literal(
                result.dtype, 0 if result.dtype != value.dtype else neutral(operation, value.dtype)
            )
            starts.append(f"{before} = phi {kind} [{start}, %step], [{after}, %added]")
            writer.lines.append(f"store {kind} {after}, ptr {writer.pointer(result, vector, 0)}, align 4")
    return "\n".join(
        [
            "entry: br label %step",
            "step: %i = phi i64 [0, %entry], [%next.i, %done]",
            *before_terms,
            "br label %term",
            f"term: %k = phi i64 [{first}, %step], [%next.k, %added]",
            *starts,
            *inner,
            "br label %added",
            "added:",
            *_repeat("k", end, "term", "done"),
            "done:",
            *writer.lines,
            *_repeat("i", steps, "step", "end"),
            "end: ret void",
        ]
    )


def neutral(operation: str, dtype: np.dtype) -> float:
    """What a reduction starts from."""
    most = np.iinfo(dtype).max if dtype == WHOLE else math.inf
    return {"add": 0, "min": most, "max": -most, "top": -most}[operation]


def _repeat(counter: str, times: int | str, again: str, after: str) -> list[str]:
    return [
        f"%next.{counter} = add nuw nsw i64 %{counter}, 1",
        f"%more.{counter} = icmp ult i64 %next.{counter}, {times}",
        f"br i1 {'false' if times == 1 else f'%more.{counter}'}, label %{again}, label %{after}",
    ]


class _Writer:
    """Methods append instructions, and return the name of the result."""

    def __init__(self, memory: Memory, lanes: int) -> None:
        self.memory, self.lanes = memory, lanes
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._values: dict[tuple[Value, int], str] = {}

    def kind(self, dtype: np.dtype) -> str:
        return f"<{self.lanes} x {_TYPES[dtype]}>"

    def literal(self, dtype: np.dtype, number: float) -> str:
        text = int(number) if dtype == WHOLE else "0x" + struct.pack(">d", number).hex()
        return f"splat ({_TYPES[dtype]} {text})"

    def value(self, value: Value, vector: int) -> str:
        if (value, vector) not in self._values:
            self._values[value, vector] = self._compute(value, vector)
        return self._values[value, vector]

    def _compute(self, value: Value, vector: int) -> str:
        if value.operation == "constant":
            return self.literal(value.dtype, value.cells.flat[0])
        if value.operation == "load":
            return self._load(value, vector)
        operands, source = [self.value(each, vector) for each in value.operands], value.operands[0].dtype
        if value.operation in ("cast", "same_bits"):
            return self._cast(operands[0], source, value.dtype, value.operation == "same_bits")
        return self.apply(value.operation, source, *operands)

    def apply(self, operation: str, dtype: np.dtype, *operands: str) -> str:
        kind = self.kind(dtype)
        if operation in _INSTRUCTIONS:
            return self._write(f"{_INSTRUCTIONS[operation][dtype == WHOLE]} {kind} {', '.join(operands)}")
        if operation in _COMPARISONS:
            flag = self._compare(operation, dtype, *operands)
            return self._write(f"zext <{self.lanes} x i1> {flag} to {self.kind(WHOLE)}")
        if operation in _INTRINSICS:
            return self._write(f"call {kind} @llvm.{_INTRINSICS[operation]}({kind} {operands[0]})")
        if operation == "choose":
            flag = self._write(f"icmp ne {self.kind(WHOLE)} {operands[2]}, zeroinitializer")
            return self._select(flag, dtype, *operands[:2])
        # As in torch, NaN stays NaN when it is clamped.
        flag = self._compare("less", dtype, *{"max": operands, "min": operands[::-1]}[operation])
        return self._select(flag, dtype, *operands[::-1])

    def ranked(self, dtype: np.dtype, term: str, old: list[str]) -> list[str]:
        """`old` names the largest terms so far, falling, and then their places. The term joins them."""
        count = len(old) // 2
        if count < LONG_RANKING:
            return self._inserted(dtype, term, old)
        beats_last = self._compare("less", dtype, old[count - 1], term)
        enters = self._write(f"call i1 @llvm.vector.reduce.or(<{self.lanes} x i1> {beats_last})")
        self.lines += [f"br i1 {enters}, label %insert, label %ranked", "insert:"]
        new = self._inserted(dtype, term, old)
        self.lines += ["br label %ranked", "ranked:"]
        return [
            self._write(f"phi {self.kind(kind)} [{before}, %term], [{after}, %insert]")
            for kind, before, after in zip([dtype] * count + [WHOLE] * count, old, new, strict=True)
        ]

    def _inserted(self, dtype: np.dtype, term: str, old: list[str]) -> list[str]:
        count = len(old) // 2
        beats = [self._compare("less", dtype, each, term) for each in old[:count]]
        place = self._splat(WHOLE, self._write("trunc i64 %k to i32"))
        new = []
        for kind, entering, kept in ((dtype, term, old[:count]), (WHOLE, place, old[count:])):
            for at in range(count):
                above = self._select(beats[at - 1], kind, kept[at - 1], entering) if at else entering
                new.append(self._select(beats[at], kind, above, kept[at]))
        return new

    def _compare(self, operation: str, dtype: np.dtype, *operands: str) -> str:
        instruction = _COMPARISONS[operation][dtype == WHOLE]
        return self._write(f"{instruction} {self.kind(dtype)} {', '.join(operands)}")

    def _select(self, flag: str, dtype: np.dtype, chosen: str, other: str) -> str:
        kind = self.kind(dtype)
        return self._write(f"select <{self.lanes} x i1> {flag}, {kind} {chosen}, {kind} {other}")

    def _cast(self, name: str, source: np.dtype, target: np.dtype, same_bits: bool) -> str:
        by_target = {WHOLE: "fptosi", DOUBLE: "fpext", FLOAT: "fptrunc"}
        instruction = "bitcast" if same_bits else "sitofp" if source == WHOLE else by_target[target]
        cast = self._write(f"{instruction} {self.kind(source)} {name} to {self.kind(target)}")
        # A number that fits no integer then gives some integer, and not undefined behaviour.
        return self._write(f"freeze {self.kind(target)} {cast}") if instruction == "fptosi" else cast

    def _load(self, load: Value, vector: int) -> str:
        kind, cell = self.kind(load.dtype), _TYPES[load.dtype]
        strides, *offsets = (np.diff(each.cells[:, vector], axis=1) for each in (load, *load.operands))
        moves_as_one = not any(offset.any() for offset in offsets)
        if moves_as_one and (strides == 1).all():
            return self._write(f"load {kind}, ptr {self.pointer(load, vector, 0)}, align 4")
        if moves_as_one and not strides.any():
            return self._splat(load.dtype, self._cell(load, vector, 0))
        filled = "poison"
        for lane in range(self.lanes):
            filled = self._write(
                f"insertelement {kind} {filled}, {cell} {self._cell(load, vector, lane)}, i32 {lane}"
            )
        return filled

    def _cell(self, load: Value, vector: int, lane: int) -> str:
        return self._write(f"load {_TYPES[load.dtype]}, ptr {self.pointer(load, vector, lane)}")

    def _splat(self, dtype: np.dtype, name: str) -> str:
        kind = self.kind(dtype)
        first = self._write(f"insertelement {kind} poison, {_TYPES[dtype]} {name}, i32 0")
        return self._write(f"shufflevector {kind} {first}, {kind} poison, {self.kind(WHOLE)} zeroinitializer")

    def pointer(self, load: Value, vector: int, lane: int) -> str:
        places = load.cells[:, vector, lane]
        first = int(places[0, 0])
        by_step, by_term = places[:, 0] - first, places[0] - first
        if (places == first + by_step[:, None] + by_term).all():
            offsets = [self._entry(by_step, "%i"), self._entry(by_term, "%k")]
        else:
            both = self._write(f"add i64 %k, {self._write(f'mul i64 %i, {len(by_term)}')}")
            offsets = [self._entry(places.ravel() - first, both)]
        offsets += [self._widened(self._cell(offset, vector, lane)) for offset in load.operands]
        pointer = f"%{load.memory}"
        for offset in filter(None, [*offsets, first]):
            pointer = self._write(f"getelementptr {_TYPES[load.dtype]}, ptr {pointer}, i64 {offset}")
        return pointer

    def bound(self, by_step: np.ndarray) -> int | str:
        first = int(by_step[0])
        rest = self._entry(by_step - first, "%i")
        return first if rest is None else self._write(f"add i64 {rest}, {first}")

    def _entry(self, table: np.ndarray, counter: str) -> str | None:
        """The table's entry for a counter, or None if they are all 0. Even steps need no table."""
        if not table.any():
            return None
        if (np.diff(table) == table[1]).all():
            return self._write(f"mul i64 {counter}, {table[1]}")
        start = self._write(f"getelementptr i32, ptr %constants, i64 {self.memory.keep(table).cells[0]}")
        return self._widened(
            self._write(f"load i32, ptr {self._write(f'getelementptr i32, ptr {start}, i64 {counter}')}")
        )

    def _widened(self, name: str) -> str:
        return self._write(f"sext i32 {name} to i64")

    def _write(self, instruction: str) -> str:
        """The same instruction is written only once. No loop reads what it stores."""
        if instruction not in self._names:
            self._names[instruction] = f"%v{len(self._names)}"
            self.lines.append(f"{self._names[instruction]} = {instruction}")
        return self._names[instruction]
