import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmo_async.web.markdown import MAX_CHARACTERS, MAX_NESTING, to_html

INERT_TAG = re.compile(
    "p|hr|h[1-6]|[uo]l|li|em|strong|s|code|pre|blockquote|div|span|table|t(head|body|r|h|d)"
    "|m(ath|row|i|n|o|su[bp]|subsup|text|space)"
)
MATHML = {"display", "stretchy", "lspace", "rspace", "width", "mathvariant", "form"}
ACTIVE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "![picture](/picture.png)",
    "[link](javascript:alert(1))",
    "[name]: /somewhere",
    "<style>p {display: none}</style>",
    "<!-- a comment -->",
    "=SUM(A1:A9)*B1*B2",
    "2*3*4, (a+b)*(c+d)*e and x**2 + y**2",
    r"x^* \, \{y\}_{i} \\ \{z\}_{j} w^*",
    "3 *4 and 2* 5",
    "__init__ and _private_ and &amp;",
    r"/*x*/ ls *.py *.md C:\*.txt",
    ">>> 1 >= 0",
    "$5 or $6, $5-$6, $HOME/$USER and $(a) $(b)",
    r"$\href{/somewhere}{x}$ and $\eqref{a}$",
    r"\(5% of x\), \(\phantom{secret}\), \(\color{white}x\) and \(\unknown{x}\)",
    "\\(cut \ud83d\\)",
]


class Parsed(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(to_html(markdown))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.text += text


def test_markdown_is_rendered():
    parsed = Parsed("# Title\n\n- **one**\n\n```py\nx < 1\n```\n\n| a |\n|--:|\n| 1 |")
    assert {"h1", "li", "strong", "pre", "table"} <= parsed.tags
    assert "x < 1" in parsed.text
    assert parsed.attributes == {"class", "data-language", "style"}


@pytest.mark.parametrize("text", ACTIVE)
def test_active_content_and_formulas_stay_as_typed(text):
    parsed = Parsed(text)
    assert (parsed.tags, parsed.text.strip()) == ({"p"}, text)


@given(st.lists(st.sampled_from([*ACTIVE, "\n", "\n\n", "```", '"', "> ", "7. ", "|", ":-", "*"])))
def test_no_mixture_makes_an_active_tag_or_attribute(pieces):
    parsed = Parsed("".join(pieces))
    assert all(map(INERT_TAG.fullmatch, parsed.tags))
    assert (
        parsed.attributes <= {"class", "start", "value", "title", "data-language", "style"} | MATHML
    )


@pytest.mark.parametrize("marker", ["> ", "- "])
def test_no_depth_of_nesting_loses_text(marker):
    for depth in range(1, MAX_NESTING + 5):
        text = Parsed(marker * depth + "deep\n\nafter").text
        assert "deep" in text and "after" in text


@pytest.mark.parametrize(
    "text",
    ["<b>**x**" * MAX_CHARACTERS, "|a" * 250 + "\n" + "|-" * 250 + "\na" * 250],
    ids=["long", "huge table"],
)
def test_a_text_past_a_limit_is_shown_whole_as_typed(text):
    parsed = Parsed(text)
    assert (parsed.tags, parsed.text) == ({"div"}, text)


def cells(table):
    return re.findall("<td>(.*?)</td>", to_html(table))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("| P(A|B) | 0.30 |", ["P(A|B)", "0.30"]),
        ("|a|b|c|", ["a", "b|c"]),
        ("| a | b | c |", ["a", "b | c"]),
        (r"| a \| b | c |", ["a | b", "c"]),
        ("| a |", ["a", ""]),
    ],
)
def test_a_table_keeps_every_cell(row, expected):
    assert cells(f"| x | y |\n|---|---|\n{row}") == expected


@pytest.mark.parametrize(
    "code",
    [
        "def f(*args, **kwargs):\n    if args:\n        return `a` *b* c",
        "int main() {\n  # not a heading\n\treturn 0;\n}",
        "def f():\n    a = 1\n\n    return a",
        "key:\n  inner: 1",
        "# a comment\nx = 1",
    ],
)
def test_unfenced_code_keeps_its_lines_as_typed(code):
    assert Parsed(code).text.split("\n")[:-1] == [line for line in code.split("\n") if line]


def test_a_list_keeps_its_numbers_and_signs():
    assert re.findall(r'value="(\d)"', to_html("1. a\n3. b\n3. c")) == ["1", "3", "3"]
    assert re.findall('class="(.*?)"', to_html("+ added\n- removed")) == ["pluses", "dashes"]


@pytest.mark.parametrize(
    "text",
    [
        r"so \( \frac{a_1}{b_2} \) is",
        r"so $\frac{a*b}{c*d}$.",
        r"so $ \frac{a}{b} $.",
        "so\n\\[\n\\frac{a}{b}\n- c\n\\]\nis",
        "1. so\n   $$\n   \\frac{a}{b}\n   + c\n   $$",
        "> $$\n> \\frac{a}{b}\n> $$",
        "\\begin{align}\na &= \\frac{1}{2} \\\\\nb &= 3\n\\end{align}",
        "| x |\n|---|\n| $\\frac{|a|}{b}$ |",
    ],
)
def test_formulas_are_drawn(text):
    parsed = Parsed(text)
    assert "mfrac" in parsed.tags and "ul" not in parsed.tags
    assert not set(parsed.text) & set("\\$>")


def test_a_formula_in_code_stays_code():
    assert "math" not in Parsed("`$x^2$`\n\n```\n$$x^2$$\n```").tags


@given(
    st.lists(st.sampled_from([*"\n\n|-#>*_`~ \t\\[]()", "```", "|-|\n", "    ", "word", "word"]))
)
def test_no_mixture_loses_a_word(pieces):
    html = re.sub(r'class="[^"]*"', "", to_html("".join(pieces)))
    # A formula's source is its title, and a fence's label is an attribute.
    assert html.count("word") == pieces.count("word")
