"""The small parsers of the server take any text."""

from contextlib import suppress
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from mcpgen import errors
from mcpgen.runtime.framing import Abridged, Lines
from mcpgen.runtime.jsonrpc import encode, unread
from mcpgen.runtime.server.docstrings import describe
from mcpgen.runtime.server.http.guard import Guard
from mcpgen.runtime.server.uri_templates import UriTemplate


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


@given(
    made_of("{", "}", "{a}", "{+b}", "{?c,d}", "{/e*}", "{.f}", "{#g}", "/", "("),
    made_of("/", "..", "%2F", "%", "?c=", "x"),
)
def test_a_template_is_refused_or_gives_only_its_own_variables(text, uri):
    template = None
    with suppress(ValueError):
        template = UriTemplate(text)
    assert template is None or set(template.match(uri) or ()) <= set(template.names)


@given(st.text(st.characters(codec="utf-8", exclude_characters="/\\\0"), min_size=1).filter(lambda text: text != ".."))
def test_a_value_comes_back_out_of_its_uri(value):
    assert UriTemplate("n://{a}/x{?b}").match(f"n://{quote(value)}/x?b={quote(value)}") == {"a": value, "b": value}


@given(made_of("\n", "    ", "Args:", "Parameters", "---", ":param ", "a", ": ", " (int)"))
def test_a_docstring_never_gains_words(docstring):
    text, found = describe(docstring, ["a"])
    assert all(word in docstring for part in (text, *found.values()) for word in part.split())


@given(made_of("localhost", "127.0.0.1", "[::1]", ":", "80", "@", "/", "#", "?", "[", "\\", "."), st.booleans())
def test_no_name_of_another_site_passes_the_guard(text, as_origin):
    name = f"{text}other.example".encode("latin-1", "replace")
    assert Guard([], []).objection(*((b"localhost", b"http://" + name) if as_origin else (name, None)))


@given(
    st.integers(-(2**63), 2**63) | st.from_regex("[a-z-]{0,40}", fullmatch=True),
    st.permutations(["jsonrpc", "id", "method", "params"]),
    st.integers(1, 3000),
)
def test_the_ends_of_a_long_line_give_its_id(id, order, step):
    members = {
        "jsonrpc": "2.0",
        "id": id,
        "method": "ping",
        "params": {"id": "inner", "text": "x" * 2000, "more": {"id": 5}},
    }
    data, lines = encode({name: members[name] for name in order}) + b"\r\n{}\n", Lines(1000, abridge=True)
    long, following = [line for start in range(0, len(data), step) for line in lines.feed(data[start : start + step])]
    refusal = unread(long, errors.InvalidRequestError("too long"))
    assert (type(long), following, refusal.is_response) == (Abridged, b"{}", False)
    assert refusal.id == id
