import codecs

import pytest

from ayaserver import textfiles
from ayaserver.errors import StartupError

TEXT = "Günaydın, 世界 😀\r\n"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize("text", [TEXT, ""])
def test_files_as_people_save_them(tmp_path, mark, encoding, text):
    (tmp_path / "file").write_bytes(mark + text.encode(encoding))
    assert textfiles.read_text(tmp_path / "file") == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("café au lait".encode("cp1252"), "at byte 3"),
        (codecs.BOM_UTF8 + "café au lait".encode("cp1252"), "at byte 6"),
        ("tea".encode("utf-16")[:-1], "truncated data at byte 6"),
        ("tea".encode("utf-16-le"), "NUL characters"),
        ("tea".encode("utf-32"), "NUL characters"),
    ],
)
def test_another_encoding_is_refused_with_its_cause(data, cause):
    with pytest.raises(StartupError, match=rf"^notes is neither UTF-8.*{cause}.*Save it as UTF-8"):
        textfiles.decode(data, "notes")
