"""Finds LaTeX in Markdown, and turns it into MathML, which a browser draws with no script."""

import re
from contextlib import suppress
from html import escape

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from math_core import LatexError, LatexToMathML

MAX_FORMULA_CHARACTERS = 2_000

_CONVERTER = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)
# A formula ends at its closing mark, and never runs past another's opening.
_FORMULA = re.compile(
    r"""
      \$\$ (?P<display_dollars> (?:\\.|[^\\$])++ ) \$\$
    | \\\[ (?P<display_brackets> (?:\\[^][]|[^\\])++ ) \\\]
    | (?P<display_environment> \\begin\{(?P<name>align\*?|equation\*?|gather\*?)\}
        (?:(?!\\begin\{(?P=name)\}).)+? \\end\{(?P=name)\} )
    | \\\( (?P<parentheses> (?:\\[^()]|[^\\])++ ) \\\)
    # Prices and shell variables are not formulas: "$5 or $6", "$HOME/$USER".
    | (?<![A-Za-z0-9$]) \$ (?![ ({][^\\$]*\$) (?P<dollars> (?:\\.|[^\\$\n`])++ ) (?<!\s) \$
        (?![A-Za-z0-9_({])
    | (?<![A-Za-z0-9$]) \$ (?P<padded> [ (] [^$\n`]*? [\\^_=] [^$\n`]*+ ) \$ (?![A-Za-z0-9_({])
    """,
    re.VERBOSE | re.DOTALL,
)
# Comments, and commands that can hide, overprint, redefine or link to something.
_HIDES = re.compile(
    r"(?<!\\)(?:\\\\)*%|\\[a-zA-Z]*(?:phantom|color|def|command|ref|label|kern|skip|lap)(?![a-zA-Z])"
    r"|\\(?:let|[hm]space|DeclareMathOperator)(?![a-zA-Z])"
)


def inline_formula(state: StateInline, silent: bool) -> bool:
    end = min(state.posMax, state.pos + MAX_FORMULA_CHARACTERS)
    if formula := _FORMULA.match(state.src, state.pos, end):
        if not silent:
            token = state.push("html_inline", "", 0)
            token.content, token.meta["source"] = _to_html(formula), formula[0]
        state.pos = formula.end()
    return bool(formula)


def block_formula(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A formula on lines of its own, any of which could otherwise start a list or a heading."""
    start = state.bMarks[first] + state.tShift[first]
    if not state.src.startswith(("$$", "\\[", "\\begin"), start):
        return False
    formula = _FORMULA.match(state.src, start, start + MAX_FORMULA_CHARACTERS)
    if not formula:
        return False
    after = first + formula[0].count("\n") + 1
    if after > end or state.src[formula.end() : state.eMarks[after - 1]].strip():
        return False
    # Matched again without the marks of the quotation or list that it stands in.
    formula = _FORMULA.fullmatch(state.getLines(first, after, state.blkIndent, False).strip())
    if formula and not silent:
        token = state.push("html_block", "", 0)
        token.content, token.meta["source"] = _to_html(formula), formula[0]
        state.line = after
    return bool(formula)


def _to_html(formula: re.Match[str]) -> str:
    """One that can't be drawn whole is shown as typed."""
    kind = formula.lastgroup or ""
    latex, display = formula[kind], kind.startswith("display")
    if not _HIDES.search(latex):
        with suppress(LatexError, UnicodeEncodeError):
            mathml = _CONVERTER.convert_with_local_state(latex, displaystyle=display)
            classes = "formula display" if display else "formula"
            return f'<span class="{classes}" title="{escape(formula[0])}">{mathml}</span>'
    return escape(formula[0])
