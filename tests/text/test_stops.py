from hypothesis import given
from hypothesis import strategies as st

from ayaserver.text.stops import StopStrings

LETTERS = "ab\n語"
PIECES = st.lists(st.text(LETTERS, max_size=4), max_size=12)
STOPS = st.lists(st.text(LETTERS, min_size=1, max_size=4), max_size=3)


def cut(text, stops, keep_stop=False, unarmed=0):
    """Read a letter at a time, and stop at the first stop string that ends there."""
    for end in range(unarmed + 1, len(text) + 1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            return text[: end if keep_stop else end - max(lengths)], True
    return text, False


@given(PIECES, PIECES, STOPS, st.booleans())
def test_the_result_does_not_depend_on_the_pieces(early, late, stops, keep_stop):
    matcher = StopStrings(stops, keep_stop)
    sent = "".join(matcher.add(piece, armed=False) for piece in early)
    for piece in late:
        sent += matcher.add(piece)
        if matcher.found:
            break
    expected = cut("".join(early + late), stops, keep_stop, unarmed=len("".join(early)))
    assert (sent + matcher.flush(), matcher.found) == expected


@given(PIECES, STOPS)
def test_only_the_start_of_a_stop_string_is_held_back(pieces, stops):
    matcher, seen, sent = StopStrings(stops), "", ""
    for piece in pieces:
        seen, sent = seen + piece, sent + matcher.add(piece)
        if matcher.found:
            return
        held = seen.removeprefix(sent)
        assert not held or any(stop.startswith(held) for stop in stops)


def test_a_false_start_is_released():
    matcher = StopStrings(["END"])
    assert [matcher.add(piece) for piece in ("the E", "N", "TRY E", "ND!")] == [
        "the ",
        "",
        "ENTRY ",
        "",
    ]
    assert matcher.found
