"""Unicode, formatting, hashing and tf.SequenceExample ops give stock TensorFlow's answers."""

import gzip
import unicodedata
import zlib
from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from op_cases import FLOATS, Case, bad, check, i32, i64, sample

TEXT = "a\tÉ語\U0001f600\0z"
OUTPUTS = "UTF-8", "UTF-16-BE", "UTF-32-BE"
KINDS = ("sparse", "s"), ("dense", "i")


def strings(*values):
    return np.array(values, object)


def unicode():
    broken = [
        b"A\xe2\x82B",
        b"\xf0\x90\x80",
        b"\xc0\x80",
        b"\xed\xa0\x80",
        b"\xf4\x90a",
        b"\xc3",
        b"\xef\xbb\xbfa",
    ]
    inputs = {
        "utf8": [TEXT.encode(), b"", *broken],
        "UTF-16-BE": [TEXT.encode("utf-16-be"), b"\xd8\0\0a\xdc\0", b"\0a\0", b"\xd8\0\0", b"\xfe\xff\0a"],
        "UTF-16LE": [TEXT.encode("utf-16-le")],
        "UTF-16": [TEXT.encode("utf-16")],
        "utf-16": [b"\xfe\xff\0a\0b"],
        "utf16": [b"\0a"],
        "UTF-32-BE": [TEXT.encode("utf-32-be"), b"\0\x11\0\0\0\0\0a\0"],
        "UTF-32": [TEXT.encode("utf-32")],
        "ISO-8859-1": [b"a\xe9\xff"],
        "US-ASCII": [b"a\xe9b"],
        "windows-1251": [b"a\xe9\xff"],
        "shift_jis": ["a日本語b".encode("shift_jis"), b"a\x93", "C:\\a~①髙".encode("cp932")],
        "EUC-JP": ["a日本〜‖−¢b".encode("euc_jp"), b"\xa1\xc0\xad\xa1\x8f"],
        "ISO-2022-JP": ["a日本".encode("iso2022_jp"), b"b"],
        "windows-1252": [bytes(range(256))],
        "latin-1": [b"caf\xe9"],
        "GB18030": ["a語\U0001f600".encode("gb18030"), b"\x81\x30\x81"],
    }
    policies = [{}, {"errors": "ignore"}, {"replace_control_characters": True, "replacement_char": 63}]
    for (encoding, texts), attrs in product(inputs.items(), policies):
        yield Case("UnicodeDecodeWithOffsets", strings(*texts), input_encoding=encoding, **attrs)
        for output in OUTPUTS:
            yield Case(
                "UnicodeTranscode", strings(*texts), input_encoding=encoding, output_encoding=output, **attrs
            )
    yield Case(
        "UnicodeDecode", strings([TEXT], ["b"]), input_encoding="UTF-8", errors="strict", Tsplits=tf.int32
    )
    yield bad("UnicodeDecode", strings(b"\xff"), input_encoding="UTF-8", errors="strict")
    yield from (bad("UnicodeDecode", strings(b"a"), input_encoding=x) for x in ("no such thing", ""))
    controls = {"input_encoding": "UTF-8", "errors": "strict", "replace_control_characters": True}
    yield Case("UnicodeDecode", strings(b"a\t"), **controls)
    yield bad("UnicodeTranscode", strings(b"a\t"), output_encoding="UTF-8", **controls)
    points = i32(*map(ord, TEXT), -1, 0x110000, 0xFFFE, 0xFDD0, 0x10FFFF)
    for output, errors in product(OUTPUTS, ("replace", "ignore")):
        yield Case("UnicodeEncode", points, i64(0, 2, 2, len(points)), output_encoding=output, errors=errors)
    yield Case("UnicodeEncode", [0xD800], i64(0, 1), output_encoding="UTF-16-BE")
    yield bad("UnicodeEncode", points, i64(0, len(points)), output_encoding="UTF-8", errors="strict")
    yield from (bad("UnicodeEncode", [65], x, output_encoding="UTF-8") for x in (i64(), i64(0, 2), i64(1, 1)))
    # The two programs' Unicode tables may be of different ages, so this keeps to long-standing characters.
    old = [x for x in range(0x21000) if unicodedata.ucd_3_2_0.category(chr(x)) != "Cn"]
    yield Case("UnicodeScript", i32(*old, -1, 0x110000, 0x10FFFF))
    letters = [x for x in range(0x1000, 0x1F000) if unicodedata.name(chr(x), "").endswith(" LETTER KA")]
    yield Case("UnicodeScript", i32(*letters))


def formats():
    tensors = [sample(s, np.int32) for s in [(), 0, (2, 0), 6, 7, (7, 2), (3, 8, 7)]]
    tensors += [sample(3, dtype) for dtype in (*FLOATS, np.bool_, np.uint8, np.int64)]
    tensors += [
        np.float32([0.1, 1e10, 1e-7, np.inf, np.nan, -0.0]),
        strings('a"\n', "é"),
        np.array("a\n", object),
    ]
    for x, summarize in product(tensors, (3, 1, 0, -1)):
        # Of bools with nothing to show, stock leaves out even the brackets.
        if summarize != 0 or x.dtype != np.bool_:
            yield Case("StringFormat", (x,), summarize=summarize)
    yield Case("StringFormat", (1, 2.5), template="{} and {}.", placeholder="{}")


def bytes_and_hashes():
    texts = strings(*(b"x" * n for n in (0, 1, 7, 8, 9, 16, 300, 301)))
    yield Case("StringToHashBucketStrong", texts, num_buckets=2**62, key=[98765, -132])
    yield bad("StringToHashBucketStrong", texts, num_buckets=2, key=[1])
    for data in (
        texts,
        texts.reshape(2, 2, 2),
        texts[:0],
        sample((3, 5)),
        sample(4, np.int8),
        sample((2, 0)),
    ):
        yield Case("Fingerprint", data, "farmhash64")
    yield from (bad("Fingerprint", texts, "md5"), bad("Fingerprint", 1, "farmhash64"))
    for shape, segments in [
        ((8,), i32(0, 0, 2, 0, 2, 2, 0, 0)),
        ((4, 2), i64(2, 0, 2, 2)),
        ((2, 2, 2), [[1, 0]] * 2),
    ]:
        yield Case("UnsortedSegmentJoin", texts.reshape(shape), segments, 4, separator="-")
    yield from (bad("UnsortedSegmentJoin", texts[:2], *x) for x in (([0, 2], 2), ([0], 2), ([0, -1], 2)))
    contents = b"", b"abc" * 20000, sample(9000).tobytes()
    for kind, compress in [("", bytes), ("ZLIB", zlib.compress), ("GZIP", gzip.compress)]:
        yield Case("DecodeCompressed", strings(b"", *map(compress, contents)), compression_type=kind)
    yield Case(
        "DecodeCompressed", strings(gzip.compress(b"a") + gzip.compress(b"b")), compression_type="GZIP"
    )
    yield from (
        bad("DecodeCompressed", "plain text", compression_type=kind) for kind in ("ZLIB", "GZIP", "LZ4")
    )


def sequence(context, **lists):
    def fill(feature, key, values):
        getattr(feature, {"i": "int64_list", "f": "float_list", "s": "bytes_list"}[key[0]]).value.extend(
            values
        )

    message = tf.train.SequenceExample()
    for key, values in context.items():
        fill(message.context.feature[key], key, values)
    for key, steps in lists.items():
        for values in steps:
            fill(message.feature_lists.feature_list[key].feature.add(), key, values)
    return message.SerializeToString()


def sequences():
    records = strings(
        sequence(
            {"i": [1, 2], "s": [b"a"], "f": [0.5]},
            i=[[1, 2], [3, 4]],
            s=[[b"x"], [], [b"y", b"z"]],
            f=[[1.0]],
        ),
        b"",
        sequence({"s": [b"b", b"c"]}, i=[[5, 6]], f=[[], [2.0, 3.0]]),
    )
    attrs = {
        "context_sparse_types": [tf.string],
        "context_dense_shapes": [[2]],
        "feature_list_sparse_types": [tf.string],
        "feature_list_dense_types": [tf.int64],
        "feature_list_dense_shapes": [[2]],
    }
    counts = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
    ragged = {
        f"{part}_ragged_{name}_types": [dtype]
        for part in ("context", "feature_list")
        for name, dtype in [("value", tf.float32), ("split", tf.int32)]
    }
    keys = {f"{part}_{kind}_keys": [key] for part in ("context", "feature_list") for kind, key in KINDS}

    def newest(x, optional=True, default=(7, 8), **more):
        inputs = x, strings(), *[["s"], ["i"], ["f"]] * 2, [optional], (i64(*default),)
        return Case("ParseSequenceExampleV2", *inputs, **attrs, **counts, **ragged, **more)

    singles = [records[i, ...] for i in range(3)]
    yield from (newest(x) for x in (records, records[:0]))
    # For one record, stock leaves the outer splits of ragged features uninitialised.
    plain = ["s"], ["i"], strings()
    for x in singles:
        yield Case(
            "ParseSequenceExampleV2", x, strings(), *plain * 2, [True], (i64(7, 8),), **attrs, **counts
        )
    yield from (newest(records, False, fails=True), newest(records, default=(), fails=True))
    for wrong in (b"\xff", sequence({}, i=[[1]]), sequence({"i": [1]})):
        yield newest(strings(wrong), fails=True)
    older = {"feature_list_dense_missing_assumed_empty": ["i"], "Ncontext_dense": 1, **keys, **counts}
    yield Case("ParseSequenceExample", records, strings(), (i64(7, 8),), **attrs, **older)
    for x in singles:
        yield Case(
            "ParseSingleSequenceExample", x, ["i"], *[("s",), ("i",)] * 2, (i64(7, 8),), "name", **attrs
        )


@pytest.mark.parametrize(
    "group", [unicode, formats, bytes_and_hashes, sequences], ids=lambda group: group.__name__
)
def test_matches_stock(cluster, group):
    check(cluster, group())
