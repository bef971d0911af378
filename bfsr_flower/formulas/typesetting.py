"""A formula as LaTeX and as MathML. Names are set as text."""

import re
from collections.abc import Callable, Sequence
from html import escape

from .notation import Notation
from .operators import Function
from .tree import Node, join, number

_HALF = number(0.5)
_LATEX_SIGNS = {"": ", ", ">=": r" \geq ", ">": " > ", "<=": r" \leq ", "<": " < "}
_MATHML_SIGNS = {"": ",", ">=": "&#x2265;", ">": "&gt;", "<=": "&#x2264;", "<": "&lt;"}
_LATEX_WORDS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
    "`": "asciigrave",
}


def _scientific(value: float) -> tuple[str, str]:
    """The shortest digits that give the value, and a power of ten or nothing."""
    digits, _, exponent = (repr(value) if abs(value) < 1e7 else _shortest(value)).partition("e")
    return digits.removesuffix(".0"), exponent and str(int(exponent))


def _shortest(value: float) -> str:
    return next(text for digits in range(17) if float(text := f"{value:.{digits}e}") == value)


def latex_escaped(text: str) -> str:
    """For text mode."""

    def escaped(match: re.Match[str]) -> str:
        word = _LATEX_WORDS.get(match[0])
        return rf"\text{word}{{}}" if word else "\\" + match[0]

    return re.sub(r"[\\~^<>|`&%$#_{}]", escaped, " ".join(text.split()))


def latex_text(name: str) -> str:
    return rf"\text{{{latex_escaped(name)}}}"


class _Typeset(Notation):
    def __init__(self, names: Sequence[str], text: Callable[[str], str]) -> None:
        super().__init__(lambda i: text(names[i]))
        self._names = names

    def base(self, tree: Node) -> str:
        """In brackets, if the exponent could seem to belong to its last part alone."""
        if tree.op == "input":
            compound = not re.fullmatch(r"\w+|\[.*\]", self._names[tree.label])
        else:
            compound = tree.value > 0 and bool(_scientific(tree.value)[1])
        return self.brackets(self.atom(tree)) if compound else self.atom(tree)

    def applied(self, spelling: str | tuple[str, str], arguments: str) -> str:
        if isinstance(spelling, str):
            return spelling + self.brackets(arguments)
        return spelling[0] + arguments + spelling[1]


class _Latex(_Typeset):
    times = r" \cdot "

    def brackets(self, text: str) -> str:
        return rf"\left({text}\right)"

    def number(self, value: float) -> str:
        digits, exponent = _scientific(value)
        return rf"{digits} \times 10^{{{exponent}}}" if exponent else digits

    def fraction(self, above: Sequence[Node], below: Sequence[Node]) -> str:
        return rf"\frac{{{self.write(join('mul', above))}}}{{{self.write(join('mul', below))}}}"

    def power(self, base: Node, exponent: Node) -> str:
        if exponent == _HALF:
            return rf"\sqrt{{{self.write(base)}}}"
        return f"{self.base(base)}^{{{self.write(exponent)}}}"

    def call(self, function: Function, arguments: Sequence[str]) -> str:
        return self.applied(function.latex, _LATEX_SIGNS[function.sign].join(arguments))


class _MathML(_Typeset):
    plus, minus = '<mo form="infix">+</mo>', '<mo form="infix">&#x2212;</mo>'
    negative, times = '<mo form="prefix">&#x2212;</mo>', "<mo>&#x22c5;</mo>"

    def _row(self, tree: Node) -> str:
        return f"<mrow>{self.write(tree)}</mrow>"

    def brackets(self, text: str) -> str:
        sign = "<mo>" if "<mfrac>" in text else '<mo stretchy="false">'
        return f"<mrow>{sign}(</mo>{text}{sign})</mo></mrow>"

    def number(self, value: float) -> str:
        digits, exponent = _scientific(value)
        power = exponent.replace("-", "&#x2212;")
        scale = f"<mo>&#xd7;</mo><msup><mn>10</mn><mn>{power}</mn></msup>" if exponent else ""
        return f"<mn>{digits}</mn>{scale}"

    def fraction(self, above: Sequence[Node], below: Sequence[Node]) -> str:
        return f"<mfrac>{self._row(join('mul', above))}{self._row(join('mul', below))}</mfrac>"

    def power(self, base: Node, exponent: Node) -> str:
        if exponent == _HALF:
            return f"<msqrt>{self.write(base)}</msqrt>"
        return f"<msup><mrow>{self.base(base)}</mrow>{self._row(exponent)}</msup>"

    def call(self, function: Function, arguments: Sequence[str]) -> str:
        return self.applied(
            function.mathml, f"<mo>{_MATHML_SIGNS[function.sign]}</mo>".join(arguments)
        )


def latex(tree: Node, names: Sequence[str]) -> str:
    """For maths mode."""
    return _Latex(names, latex_text).write(tree)


def mathml(tree: Node, names: Sequence[str], outcome: str = "") -> str:
    """HTML with one element for each addend, since browsers do not break lines within one."""
    parts = _MathML(names, lambda name: f"<mtext>{escape(name)}</mtext>").addends(tree)
    if outcome:
        parts.insert(0, f'<mtext>{escape(outcome)}</mtext><mo form="infix">=</mo>')
    return "<wbr>".join(f'<math displaystyle="true">{part}</math>' for part in parts)
