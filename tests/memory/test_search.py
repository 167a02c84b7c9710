# ruff: noqa: RUF001
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.actors.features.memory.rows import Rows
from greenroom.actors.journal.records import pack
from greenroom.handlers.search.words import ANALYZER, query_words, to_indexed
from greenroom.handlers.services import Memories

FOUND = [
    ("Ein großes Café", "GROSSES"),
    ("Flew to Tromsø", "tromso"),
    ("Diyarbakır ve İzmir", "DIYARBAKIR"),
    ("Diyarbakır ve İzmir", "izmir"),
    ("Thích phở Đà Nẵng", "da"),
    ("Ένας δρόμος", "ΔΡΟΜΟΣ"),
    ("Новая ёлка", "елка"),
    ("שָׁלוֹם עֲלֵיכֶם", "שלום"),
    ("مَدْرَسَـــة", "مدرسة"),
    ("کتاب\u200cها", "كتاب"),
    ("غرفة ٤٢", "42"),
    ("मुझे किताब चाहिए", "किताब"),
    ("எனக்கு தேநீர் வேண்டும்", "தேநீர்"),
    ("내일 학교에서 만나요", "학교는"),
    ("차를 마신다", "차"),
    ("毎朝コーヒーを飲む", "ｺｰﾋｰ"),
    ("猫很可爱", "我的猫"),
    ("用Python写的", "python"),
    ("ฉันชอบกาแฟมาก", "กาแฟ"),
    ("ខ្ញុំចូលចិត្តកាហ្វេ", "កាហ្វេ"),
    ("ကျွန်တော်ကော်ဖီကြိုက်တယ်", "ကော်ဖီ"),
    ("Uses Widget™ daily", "widgets"),
    ("A hyphen\u00adated ﬁle", "«hyphenated»"),
    ("Boit de l’eau", "eau…"),
    ("See user_name", "name"),
    ("Loves🍕", "🍕"),
    ("Don’t call", "dont"),
    ("Prefers e-mail", "email"),
    ("Prefers email", "e-mail"),
    ("Lives in the U.S.A.", "usa"),
    ("Ring 555-1234", "5551234"),
]
NOT_FOUND = [
    ("यह काम है", "कम"),
    ("ฉันชอบกาแฟ", "นก"),
    ("의사를 만났다", "회의"),
    ("かぎ", "かき"),
    ("Bob's bike", "Anna’s"),
    ("Wait... what?", "...?"),
    ("Version 1.10", "110"),
]


def test_an_entry_is_found_by_a_word_that_it_holds_and_by_no_other(rt):
    memory = rt.memory("n")
    memory.put_many({"text": text, "key": text} for text, _ in FOUND + NOT_FOUND)

    def is_found(pair):
        return pair[0] in [entry.key for entry in memory.search(pair[1], 100)]

    assert list(filter(is_found, FOUND + NOT_FOUND)) == FOUND


@given(st.text(), st.sampled_from(["NFC", "NFD"]))
def test_a_text_holds_every_word_of_itself_as_a_query(text, form):
    assert set(query_words(unicodedata.normalize(form, text))) <= set(ANALYZER.analyze(to_indexed(text)))


def test_characters_that_stand_together_outrank_the_same_ones_apart(rt):
    memory = rt.memory("n")
    memory.put_many([{"key": "together", "text": "他住在上海"}, {"key": "apart", "text": "海上有船"}])
    assert [entry.key for entry in memory.search("上海")] == ["together", "apart"]


def test_the_oldest_of_thousands_of_matches_can_be_best_and_equals_come_newest_first(rt):
    memory = rt.memory("n")
    memory.put("Red car", key="best")
    memory.put_many({"key": str(n), "text": f"A red car in bay {n}"} for n in range(5000))
    assert [entry.key for entry in memory.search("red car", 3)] == ["best", "4999", "4998"]


def test_every_word_of_a_long_query_counts(rt):
    memory = rt.memory("n")
    memory.put("needle")
    assert len(memory.search(" ".join(f"w{n}" for n in range(1500)) + " needle")) == 1


def test_a_word_under_a_pile_of_accents_is_found(rt):
    memory = rt.memory("n")
    memory.put("te" + "\u0301\u0323" * 49_000 + "a")
    assert len(memory.search("tea")) == 1


def test_many_namespaces_are_searched_at_once(rt):
    def search(number):
        memory = rt.memory(str(number))
        memory.put(f"Crème {number}")
        return [entry.text for entry in memory.search("creme " * 500)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(search, range(16))) == [[f"Crème {number}"] for number in range(16)]


@pytest.mark.parametrize("key", [None, "k" * 32])
def test_an_entry_in_the_format_of_0_2_is_found_and_outlives_its_agent(tmp_path, key):
    async def write(ports):
        rows = Rows(ports.store, await ports.service(Memories).secret(), "a")
        digest = rows.digest("home")
        await rows.append({digest: pack([digest, "home", "Born in Kraków", b"[1]", 5.0, None])})

    with greenroom.Runtime(tmp_path / "s.db", key=key) as rt:
        ports = rt._registry.ports
        ports.loop.start(write(ports)).result()
        rt.spawn("a", llm=lambda prompt: "Hi").delete()
        [entry] = rt.memory("a").search("krakow")
        assert entry.to_dict() == {"key": "home", "text": "Born in Kraków", "data": [1], "timestamp": 5.0}
