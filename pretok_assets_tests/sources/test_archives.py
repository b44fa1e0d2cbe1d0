"""Corpora as they are published: archives, WET and long zstd windows. Binary files are refused."""

import gzip
import io
import lzma
import random
import re
import tarfile
import zipfile

import pytest
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from pretok_assets import PretokError, Recipe, sources
from pretok_assets.errors import InputError
from pretok_assets.sources.unpacking import zstd
from pretok_assets_tests.sources.corpus import (
    COMPRESS,
    LIMIT,
    jsonl,
    listed,
    names,
    parquet,
    recipe,
    records,
    table,
    texts,
    write,
)

MEMBERS = {
    "./a/one.txt": b"one",
    "a/._one.txt": b"\0\5\26\7",
    "README.md": b"about",
    "b/two.jsonl.gz": gzip.compress(jsonl("two", "three")),
    "b/picture.png": b"\x89PNG",
    "c.csv": b"id,text\n1,four\n",
}


def tar(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("empty")
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def warc(pages, kind="conversion", compressed=True):
    writer = WARCWriter(out := io.BytesIO(), gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("crawl", {"isPartOf": "a test"}))
    for language, text in pages:
        http = StatusAndHeaders("200 OK", [], "HTTP/1.0") if kind == "response" else None
        header = {"WARC-Identified-Content-Language": language}
        options = {"warc_headers_dict": header, "http_headers": http, "length": len(text)}
        url = f"https://example.org/{language}"
        writer.write_record(writer.create_warc_record(url, kind, io.BytesIO(text), **options))
    return out.getvalue()


ARCHIVES = {f"a.tar{end}": compress(tar(MEMBERS)) for end, compress in COMPRESS.items()}
ARCHIVES |= {"a.tgz": ARCHIVES["a.tar.gz"], "a.zip": zipped(MEMBERS)}


@pytest.mark.parametrize("name", ARCHIVES)
def test_members_are_read_as_a_folders_files_are(tmp_path, name):
    found = records(write(tmp_path / name, ARCHIVES[name]))
    assert [(r.file.removeprefix(name), r.line, r.text) for r in found] == [
        ("/a/one.txt", 1, b"one"),
        ("/b/two.jsonl.gz", 1, b"two"),
        ("/b/two.jsonl.gz", 2, b"three"),
        ("/c.csv", 2, b"four"),
    ]
    assert texts(tmp_path, exclude=["b", "*.csv"]) == ["one"]


def test_openwebtext_is_read_in_both_of_its_layouts(tmp_path):
    inner = lzma.compress(tar({"0001-ab.txt": b"first", "0002-cd.txt": b"second"}))
    alone = write(tmp_path / "urlsf_subset00-1_data.xz", inner)
    assert texts(alone, format="text") == ["first", "second"]
    outer = write(tmp_path / "urlsf_subset00.tar", tar({f"openwebtext/{alone.name}": inner}))
    assert texts(outer) == texts(outer, format="text") == ["first", "second"]


def test_an_archive_that_is_cut_or_damaged_anywhere_never_loses_a_member_silently(tmp_path):
    members = {f"{n}.txt": b"%d" % n * 300 for n in range(3)}
    plain, packed = tar(members), zipped(members)
    broken = [("a.tar", plain[:size]) for size in range(0, 3 * 1024 + 1, 128)]
    broken += [("a.tar", plain[:1030] + b"?" + plain[1031:]), ("a.tar", plain + plain)]
    broken += [("a.zip", packed[:size]) for size in range(0, len(packed), 40)]
    broken += [("a.zip", packed[:75] + b"?" + packed[76:]), ("a.tgz", gzip.compress(plain)[:-3])]
    for name, content in broken:
        with pytest.raises(PretokError, match=f"web: {name}"):
            texts(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"train.jsonl": jsonl("a"), "test.jsonl": jsonl("b")}, "named for a held-out split"),
        ({"a.parquet": parquet(table(["a"]))}, "cannot be read from inside an archive"),
        ({"b.zip": zipped({"a.txt": b"a"})}, "cannot be read from inside an archive"),
        ({"a.py": b"pass"}, "holds no corpus files"),
        ({"a.txt": b"caf\xe9"}, "a.zip/a.txt has bytes on line 1 that are not utf-8"),
    ],
)
def test_what_an_archive_cannot_give_is_said(tmp_path, members, message):
    with pytest.raises(PretokError, match=message):
        texts(write(tmp_path / "a.zip", zipped(members)))


@pytest.mark.parametrize("name", ["{}.txt", "d/{}/pos/1.txt", "wiki.{}.txt", "d/{}_sft.txt"])
def test_split_chooses_among_members_and_is_asked_for(tmp_path, name):
    members = {name.format(split): split.encode() for split in ("train", "test")}
    path = write(tmp_path / "a.tar", tar(members))
    with pytest.raises(PretokError, match="Set `split`"):
        texts(path)
    assert (texts(path, split="train"), texts(path, split="test")) == (["train"], ["test"])


@pytest.mark.parametrize(
    "names",
    [
        ("sft_train/a.txt", "sft_test/b.txt"),
        ("train_data/a.txt", "train_data/test_a.txt"),
        ("data/train_sft-00000-of-00001.txt", "data/test_sft-00000-of-00001.txt"),
    ],
)
def test_an_archive_whose_paths_mention_train_and_test_needs_a_split(tmp_path, names):
    with pytest.raises(PretokError, match="named for a held-out split"):
        texts(write(tmp_path / "a.tar", tar(dict.fromkeys(names, b"a"))))


def test_splits_in_separate_archives_need_a_split(tmp_path):
    for name, split in (("a", "train"), ("b", "test")):
        write(tmp_path / f"{name}.tar", tar({f"{split}_sft.jsonl": jsonl(split)}))
    with pytest.raises(PretokError, match=r"b\.tar holds test_sft\.jsonl.*\nSet `split`"):
        texts(tmp_path)
    assert texts(tmp_path, split="train") == ["train"]
    assert texts((tmp_path / "b.tar").rename(tmp_path / "test.tar")) == ["test"]


def test_two_sources_read_two_splits_of_one_archive(tmp_path):
    path = write(tmp_path / "a.tar", tar({"train.txt": b"a", "test.txt": b"b"}))
    both = [{"name": split, "path": path, "split": split} for split in ("train", "test")]
    both = Recipe(name="a", sources=both, tokenize={"tokenizer": "unused"})
    pairs = zip(sources.list_sources(both).files, both.sources, strict=True)
    assert [record.text for pair in pairs for record in sources.read(*pair, LIMIT)] == [b"a", b"b"]


def test_a_source_without_a_split_does_not_read_the_training_members_again(tmp_path):
    path = write(tmp_path / "a.tar", tar({"a.txt": b"a"}))
    both = [{"name": "one", "path": path, "split": "train"}, {"name": "other", "path": path}]
    with pytest.raises(PretokError, match='already read by "one"'):
        sources.list_sources(Recipe(name="a", sources=both, tokenize={"tokenizer": "unused"}))


@pytest.mark.parametrize("top", ["lm-evaluation-harness-main", "myproject-dev", "dev.to"])
def test_a_projects_name_is_no_split(tmp_path, top):
    assert texts(write(tmp_path / "a.tar", tar({f"{top}/a.txt": b"a"}))) == ["a"]


@pytest.mark.parametrize("top", ["dev", "dev-clean", "eval_sft", "corpus-test"])
def test_a_top_folder_that_is_named_for_a_split_needs_one(tmp_path, top):
    with pytest.raises(PretokError, match="named for a held-out split"):
        texts(write(tmp_path / "a.tar", tar({f"{top}/abc.txt": b"a"})))


def test_markers_in_a_member_stop_even_a_build_that_skips_bad_files(tmp_path):
    path = write(tmp_path / "a.tar", tar({"a.txt": b"a\n<|endoftext|>\nb"}))
    with pytest.raises(PretokError, match=r"a\.tar/a\.txt, .*\nSet `separator") as caught:
        texts(path)
    assert not isinstance(caught.value, InputError)
    assert texts(path, separator=False) == ["a\n<|endoftext|>\nb"]


def test_members_that_split_leaves_out_are_told_of(tmp_path):
    path, notes = write(tmp_path / "a.tar", tar({"a.txt": b"a", "Turing test.txt": b"b"})), []
    assert texts(path) == ["a", "b"]
    source = recipe(path, split="train").sources[0]
    found = sources.read(listed(path).files[0], source, LIMIT, note=notes.append)
    assert [record.text for record in found] == [b"a"]
    assert "`split: train` left out the archive members" in notes[0]


def test_members_that_are_left_out_are_told_of(tmp_path):
    members = {"../a.txt": b"a", "b.rst": b"b", "SHA256SUMS.txt": b"0" * 64, "old/c.txt": b"c"}
    path, notes = write(tmp_path / "a.tar", tar(members)), []
    source = recipe(path, exclude="old").sources[0]
    found = sources.read(listed(path).files[0], source, LIMIT, note=notes.append)
    assert [record.text for record in found] == [b"a"]
    assert [re.search(r"\*\S+|with old", note)[0] for note in notes] == [
        "*.rst,",
        "*.txt,",
        "with old",
    ]


def test_a_member_is_held_to_the_size_limit(tmp_path):
    path = write(tmp_path / "a.zip", zipped({"big.txt": b"a" * 10**7, "small.txt": b"b"}))
    assert [r.text or r.problem.reason for r in records(path, 1000)] == ["too_large", b"b"]


def test_beside_other_corpus_files_an_archive_is_passed_over_as_it_always_was(tmp_path):
    write(tmp_path / "backup.zip", zipped({"a.txt": b"a"}))
    assert names(tmp_path) == ["backup.zip"]
    write(tmp_path / "a.txt", "a")
    assert (names(tmp_path), listed(tmp_path).passed_over) == (
        ["a.txt"],
        ("web: backup.zip (to read it, name it in `path`)",),
    )


@pytest.mark.parametrize("pack", [lambda m: gzip.compress(tar(m)), zipped], ids=["a.tgz", "a.zip"])
def test_the_start_of_an_archive_stands_for_its_share(tmp_path, request, pack):
    rng = random.Random(0)
    members = {f"{n}.txt": rng.randbytes(2000).hex().encode() for n in range(1000)}
    path = write(tmp_path / request.node.callspec.id, pack(members))
    head, share = sources.read_head(listed(path).files[0], recipe(path).sources[0], LIMIT, 400_000)
    assert share < 0.5
    assert len(head) / share == pytest.approx(1000, rel=0.25)


PAGES = [("eng", b"Title\nsome text\n"), ("deu", "WARC/1.0\r\n\r\nGrüße".encode()), ("x", b"\xff")]


def test_each_wet_record_is_a_document_with_its_headers_for_fields(tmp_path):
    path = write(tmp_path / "a.warc.wet.gz", warc(PAGES))
    assert texts(path) == [*(text.decode() for _, text in PAGES[:2]), "<not_text>"]
    kept = records(path, where="language = 'deu'", id_field="url")
    assert [r.id for r in kept if r.text] == ["https://example.org/deu"]


def test_a_wet_file_that_is_cut_is_refused(tmp_path):
    whole, plain = warc(PAGES[:1]), warc(PAGES[:1], compressed=False)
    cut = [("a.wet.gz", whole[:-size]) for size in (1, 9, 100)]
    cut += [("a.wet", plain[:-size]) for size in (5, 20, 40, 200)]
    cut += [("a.wet", plain.replace(b"some", b"some more"))]
    for name, content in cut:
        with pytest.raises(PretokError, match="is cut short or is not valid"):
            texts(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "content", "kind", "message"),
    [
        ("a.warc.gz", warc(PAGES, "response"), None, "extracts no text from HTML"),
        ("a.warc.gz", warc(PAGES, "response"), "text", "extracts no text from HTML"),
        ("a.wet.gz", warc(PAGES), "text", "Set `format: wet`"),
        ("a.bin", random.Random(0).randbytes(5000), "text", "is binary .* control bytes"),
        ("a.so", b"\x7fELF\2\1\1" + bytes(900), "text", "is binary"),
        ("a.pdf", b"%PDF-1.4\n1 0 obj", "text", "a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_refused_with_the_reason(tmp_path, name, content, kind, message):
    for encoding in ("utf-8", "latin-1"):
        with pytest.raises(PretokError, match=message):
            texts(write(tmp_path / name, content), format=kind, encoding=encoding)


def test_a_stray_nul_or_a_separator_of_them_leaves_a_text_a_text(tmp_path):
    assert texts(write(tmp_path / "a.txt", "some text\0 and more")) == ["some text\0 and more"]
    assert texts(write(tmp_path / "irc.txt", "\2bold\2 " * 99)) == ["\2bold\2 " * 99]
    assert texts(write(tmp_path / "b.txt", "abc\0" * 99), separator="\0") == ["abc"] * 99


def test_zstd_with_the_largest_window_is_read(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    content = compressor.compress(jsonl("a", "b")) + compressor.flush()
    assert content[5] >> 3 == 31 - 10  # the frame's own word on its window
    assert texts(write(tmp_path / "RC_2023-01.zst", content), format="jsonl") == ["a", "b"]


def test_exclude_names_files_and_folders_at_any_depth_and_warns_of_an_idle_pattern(tmp_path):
    for name in ("documents/a.jsonl", "attributes/a.jsonl", "x/attributes/b.jsonl", "test.jsonl"):
        write(tmp_path / name, jsonl("a"))
    for patterns in (["**/attributes/**", "test.*"], ["attributes/", "./test.jsonl"]):
        assert names(tmp_path, exclude=patterns) == ["documents/a.jsonl"]
    (warning,) = listed(tmp_path, exclude=["test.jsonl", "data/attributes"]).warnings()
    assert "`exclude` matches nothing with web: data/attributes" in warning
    with pytest.raises(PretokError, match="exclude: it leaves"):
        listed(tmp_path, exclude="*.jsonl")


def test_a_glob_of_an_unknown_extension_says_to_read_it_as_text(tmp_path):
    write(tmp_path / "a/b.py", "pass")
    with pytest.raises(PretokError, match="`format: text`"):
        listed(f"{tmp_path}/**/*.py")
