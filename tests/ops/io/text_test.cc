#include "ops/io/text.h"

#include "support/op_harness.h"

namespace runnel::test {
namespace {

Tensor Words(std::initializer_list<std::string_view> words) {
  return Strings({static_cast<int64_t>(words.size())}, words);
}

Attrs NGrams(std::initializer_list<int64_t> widths, int64_t padding, bool preserve_short) {
  return {{"separator", Str("|")},     {"ngram_widths", IntList(widths)},
          {"left_pad", Str("<")},      {"right_pad", Str(">")},
          {"pad_width", Int(padding)}, {"preserve_short_sequences", preserve_short}};
}

TEST(TextOps, Join) {
  const Tensor square = Strings({2, 2}, {"a", "b", "c", "d"});
  const Tensor tokens = Words({"a", "b", "c"});
  CheckOps({
      {"StringJoin", {Words({"a", "b"}), Text("x")}, {{"separator", Str("-")}}, {Words({"a-x", "b-x"})}},
      {"ReduceJoin", {square, I32({2}, {0, 1})}, {}, {Text("acbd")}},
      {"ReduceJoin",
       {square, I32({}, {-1})},
       {{"keep_dims", true}, {"separator", Str(",")}},
       {Strings({2, 1}, {"a,b", "c,d"})}},
      {"ReduceJoin", {Strings({2, 0}, {}), I32({}, {1})}, {}, {Words({"", ""})}},
      {"StringNGrams",
       {tokens, I64({3}, {0, 2, 3})},
       NGrams({2}, -1, false),
       {Words({"<|a", "a|b", "b|>", "<|c", "c|>"}), I64({3}, {0, 3, 5})}},
      {"StringNGrams",
       {tokens, I32({2}, {0, 3})},
       NGrams({9}, 1, true),
       {Words({"<|a|b|c|>"}), I32({2}, {0, 1})}},
  });
  CheckOpFailures({
      {"StringJoin", {tokens, square}, {}, "[3] and [2,2]"},
      {"ReduceJoin", {square, I32({2}, {1, -1})}, {}, "Duplicate reduction dimension 1"},
      {"StringNGrams", {tokens, I64({3}, {0, 5, 3})}, NGrams({2}, 0, false), "must rise"},
      {"StringNGrams", {tokens, I64({2}, {0, 3})}, NGrams({0}, 0, false), "width"},
  });
}

TEST(TextOps, Split) {
  CheckOps({
      {"StringSplit",
       {Words({"a,;b", "c"}), Text(",;")},
       {},
       {I64({3, 2}, {0, 0, 0, 1, 1, 0}), Words({"a", "b", "c"}), I64({2}, {2, 2})}},
      {"StringSplit",
       {Words({"a,"}), Text(",")},
       {{"skip_empty", false}},
       {I64({2, 2}, {0, 0, 0, 1}), Words({"a", ""})}},
      {"StringSplitV2",
       {Words({" a \tb c"}), Text("")},
       {{"maxsplit", Int(1)}},
       {I64({2, 2}, {0, 0, 0, 1}), Words({"a", "b c"})}},
      {"StringSplitV2", {Words({"<>a"}), Text("<>")}, {}, {I64({2, 2}, {0, 0, 0, 1}), Words({"", "a"})}},
  });
  CheckOpFailures({{"StringSplit", {Text("a"), Text(",")}, {}, "must be a vector"}});
}

TEST(TextOps, Transform) {
  CheckOps({
      {"StringLower", {Words({"AÉ"})}, {}, {Words({"aÉ"})}},
      {"StringLower", {Words({"AÉ", "ΣΑΣ"})}, {{"encoding", Str("utf-8")}}, {Words({"aé", "σας"})}},
      {"StringStrip", {Text("\t a b\r\n")}, {}, {Text("a b")}},
      {"StringLength", {Text("né")}, {{"unit", Str("UTF8_CHAR")}}, {I32({}, {2})}},
      {"StringToHashBucketFast",
       {Words({"a", "b", "c", "d"})},
       {{"num_buckets", Int(10)}},
       {I64({4}, {9, 2, 2, 5})}},
      {"StaticRegexFullMatch",
       {Words({"s3://x", "a s3://"})},
       {{"pattern", Str("s3://.*")}},
       {Bools({2}, {true, false})}},
      {"StaticRegexReplace",
       {Text("a1b2")},
       {{"pattern", Str("(\\d)")}, {"rewrite", Str("<\\1>")}},
       {Text("a<1>b<2>")}},
      {"RegexReplace", {Text("aa"), Text("a"), Text("b")}, {{"replace_global", false}}, {Text("ba")}},
  });
  CheckOpFailures({
      {"RegexFullMatch", {Text("a"), Text("(")}, {}, "Invalid pattern '('"},
      {"StringToHashBucketFast", {Text("a")}, {{"num_buckets", Int(0)}}, "num_buckets"},
  });
}

TEST(TextOps, Substrings) {
  const Attrs characters = {{"unit", Str("UTF8_CHAR")}};
  CheckOps({
      {"Substr", {Words({"abc", "de"}), I32({}, {-2}), I32({}, {-1})}, {}, {Words({"bc", "de"})}},
      {"Substr",
       {Text("néon"), I64({3}, {1, -3, 4}), I64({3}, {2, 9, 1})},
       characters,
       {Words({"éo", "éon", ""})}},
      {"StringUpper", {Text("aß")}, {}, {Text("Aß")}},
      {"StringUpper", {Text("éßﬁ")}, {{"encoding", Str("utf-8")}}, {Text("ÉSSFI")}},
  });
  CheckOpFailures({
      {"Substr", {Text("né"), I32({}, {3}), I32({}, {1})}, characters, "pos 3 out of range"},
      {"Substr", {Text("a"), I32({1}, {0}), I32({}, {1})}, {}, "same shape"},
  });
}

TEST(TextOps, Bytes) {
  const Attrs big_ints = {{"out_type", DType::kInt32}, {"little_endian", false}};
  CheckOps({
      {"DecodeRaw", {Words({"\1\2\3\4"})}, big_ints, {I32({1, 1}, {0x01020304})}},
      {"DecodeRaw", {Words({})}, big_ints, {I32({0, 0}, {})}},
      {"DecodeRaw", {Text("\7")}, {{"out_type", DType::kBool}}, {Bools({1}, {true})}},
      {"DecodePaddedRaw",
       {Words({"\1", "\1\2\3\4\5"}), I32({}, {4})},
       big_ints,
       {I32({2, 1}, {0x01000000, 0x01020304})}},
      {"EncodeBase64", {Words({"\xfb\xff", ""})}, {{"pad", true}}, {Words({"-_8=", ""})}},
      {"DecodeBase64", {Words({"YQ", "YQ=="})}, {}, {Words({"a", "a"})}},
  });
  CheckOpFailures({
      {"DecodeRaw", {Text("abc")}, big_ints, "not a multiple of"},
      {"DecodeRaw", {Words({"abcd", ""})}, big_ints, "equally long"},
      {"DecodePaddedRaw", {Text("a"), I32({}, {-4})}, big_ints, "positive"},
      {"DecodeBase64", {Text("+/+/")}, {}, "web-safe"},
  });
}

TEST(TextOps, Csv) {
  const Tensor required = I32({0}, {});
  const Tensor text = Words({"none"});
  CheckOps({
      {"DecodeCSV",
       {Words({R"(1,"a,""b""")", " 2 ,"}), required, text},
       {},
       {I32({2}, {1, 2}), Words({R"(a,"b")", "none"})}},
      {"DecodeCSV",
       {Text("x;?;\""), F32({}, {7})},
       {{"field_delim", Str(";")}, {"na_value", Str("?")}, {"select_cols", IntList({1})}},
       {F32({}, {7})}},
  });
  CheckOpFailures({
      {"DecodeCSV", {Words({"1,a", "1"}), required, text}, {}, "Expect 2 fields but have 1 in record 1"},
      {"DecodeCSV", {Text(",a"), required, text}, {}, "Field 0 is required"},
      {"DecodeCSV", {Text("x,a"), required, text}, {}, "'x' is not a valid int32"},
      {"DecodeCSV", {Text("1,a\r"), required, text}, {}, "line end"},
      {"DecodeCSV", {Text("1,\"a"), required, text}, {}, "closing quote"},
      {"DecodeCSV", {Text("1,\"a\"b"), required, text}, {}, "doubled"},
      {"DecodeCSV", {Text("1,a"), required, text}, {{"select_cols", IntList({1, 1})}}, "strictly increasing"},
  });
}

TEST(TextOps, Numbers) {
  CheckOps({
      {"AsString", {F32({2}, {1.5, -2})}, {{"precision", Int(1)}}, {Words({"1.5", "-2.0"})}},
      {"AsString", {I32({}, {-7})}, {{"width", Int(4)}, {"fill", Str("0")}}, {Text("-007")}},
      {"StringToNumber", {Words({" 1e2 ", "-.5"})}, {}, {F32({2}, {100, -0.5})}},
  });
  CheckOpFailures({
      {"AsString", {I32({}, {1})}, {{"width", Int(4)}, {"fill", Str("n")}}, "Fill string"},
      {"AsString", {I32({}, {1})}, {{"scientific", true}}, "not supported"},
      {"StringToNumber", {Text("2147483648")}, {{"out_type", DType::kInt32}}, "not a valid int32"},
  });
}

}  // namespace
}  // namespace runnel::test
