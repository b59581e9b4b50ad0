"""The built-in prompts, in five scripts."""

from itertools import cycle, islice

from tokenizers import Tokenizer

TEXTS = {
    "Japanese": "川の近くに小さな図書館があります。朝は学生が本を読み、"
    "夕方になると子どもたちが絵本を借りに来ます。",
    "Arabic": "تقع المكتبة الصغيرة قرب النهر. في الصباح يقرأ الطلاب الكتب، "
    "وفي المساء يأتي الأطفال لاستعارة القصص.",
    "Hindi": "नदी के पास एक छोटा पुस्तकालय है। सुबह छात्र वहाँ किताबें पढ़ते हैं, "
    "और शाम को बच्चे कहानियाँ लेने आते हैं।",
    "Ukrainian": "Біля річки стоїть невелика бібліотека. Вранці студенти читають там книжки, "
    "а ввечері діти приходять по казки.",
    "English": "A small library stands by the river. Students read there in the morning, and at "
    "5 o'clock children come to borrow stories. It has 12,400 books, and opened in 1931.",
}


def prompt(tokenizer: Tokenizer, language: str, length: int) -> list[int]:
    """The text again and again, after any token that starts a text, cut to `length`."""
    text = TEXTS[language]
    start = tokenizer.encode(text).ids
    more = tokenizer.encode(f"\n{text}", add_special_tokens=False).ids
    # A tokenizer may drop a whole script, and an empty prompt would never be answered.
    more = more or list(range(tokenizer.get_vocab_size(False)))
    return [*start, *islice(cycle(more), length)][:length]
