import random
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.text.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "It rained.| Did it?!| Yes",
        "the bill passed .| it takes effect in may .",
        "Dr. Smith paid $3.50 at example.com.| Mrs. Lee didn't.| She left.",
        "J. K. Rowling met John A. Smith in the U.S. Senate on Jan. 5.| He said no.| Fine.",
        "They moved to the U.S.| The rest, e.g. Ann, stayed at Acme Inc. until 5 p.m. on Monday.",
        '"Why?" he asked.| "Because."| She waited... and left.',
        "Steps:|\n1. Mix it.|\n2. Bake it|\n- serve",
        "A line that is\nwrapped.|\r\nA heading|\r\n\r\nand a paragraph",
        "It was 1983.| 20 people came.",
        "今天很好。|他说：“走吧！”|圆周率是3.14，对吗？|对",
        "你好吗?|很好!|谢谢.|再见|\n第二行",
        "the bill passed.| dr. lee said so.| did he?| yes!| the u.s. army agreed.",
        "The U.S. State Department agreed.| So x = 5 - 3 = 2.| Then: 2 + 2 - 1 = 3.| The end.",
        'The 12" record is old.| It skips.| The 7" one is new.',
        "The mill closed in 1962.[1]| A fire gutted it.[2][3]| It is a ruin.[citation needed]",
        "The mill closed. [1]| It burnt. [2] [3]| It is a ruin [4].| It stands. [5, 6]",
        "[1] The mill closed.| [2] It burnt.",
        "the mill closed.[1]| a fire gutted it.[2]",
        "Lee et al.[4] found it.| Acme Inc.[5] paid for it.",
        "**No bicycles inside.**| The gate shuts at six.| *Fees rise in June.*| **Note:** bring cash.",
        "**1.** Mix it.| He sang *Help!* twice.| They moved to the U.S.| **The** rest stayed.",
        "**不许带狗。**|泳池九点开门。|**注意**：五月涨价。[1]|谢谢。",
        "他生于1983。|2001年去世（北京）。|iPhone很好。",
        "宇航员A. J. Apponi与Barry Turner在Sagittarius B发现了它。|好。",
        "Der Film The Lord of the Rings läuft ab dem 4. Mai in allen Kinos der Stadt.| Die Karten kosten ca. 8 Euro.",
        "約翰．史密斯來了。|好。",
        "Wir kaufen z. B. Brot, Milch usw. im Laden.| Im 19. Jahrhundert war das teuer.",
        "das bad öffnet am 4. mai.| der umbau war teuer.| wir gehen trotzdem hin.",
        "А. С. Пушкин родился в 1799 г. в Москве.| «Стой!» — сказал он.| Это стоит 5 тыс. руб. в месяц.",
        "彼は「今日は雨だ。明日も雨だ。」と言った。|「本当ですか？」|ところが晴れた。",
        "ดร. สมชายเปิดร้านในปี พ.ศ. 2500 ครับ| เขาชอบมาก|\nThe shop opened in May.| He likes it.",
    ],
)
def test_splits_at_the_marks(marked):
    assert split_sentences(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


SENTENCES = {
    "English": ["Dr. Lee paid $3.50 for it.", "The bridge opened in 1932.", "Is it still there?"],
    "German": [
        "Die Messe beginnt am 12. Oktober.",
        "Der Neubau kostete 8 Mio. Euro.",
        "Die Lehrerin sagte: „Wir fangen an.“",
        "Danach gingen alle nach Hause.",
    ],
    "French": ["M. Dupont habite av. Foch.", "Il a dit : « Nous fermons. »", "Pourquoi est-il parti ?"],
    "Spanish": ["El Sr. García vive en Madrid.", "¿Vienes con nosotros?", "La Dra. Ruiz llegó tarde."],
    "Portuguese": ["O Sr. Silva mora na Av. Paulista.", "A Dra. Costa também trabalha lá."],
    "Italian": ["Il sig. Rossi e il dott. Bianchi sono qui.", "La riunione comincia domani."],
    "Dutch": ["Dhr. Jansen woont o.a. in Utrecht.", "Hij werkt bijv. vaak thuis."],
    "Polish": ["Muzeum stoi przy ul. Długiej.", "Prof. Nowak ma m.in. psa."],
    "Czech": ["Muzeum otevřeli 4. května 1990.", "Vstup je např. v pondělí zdarma."],
    "Swedish": ["Museet visar t.ex. tavlor och bl.a. mynt.", "Inträdet är gratis."],
    "Finnish": ["Museo avataan 4. toukokuuta.", "Siellä on esim. tauluja."],
    "Hungarian": ["A múzeum 1990. május 4. óta nyitva van.", "A belépés pl. hétfőn ingyenes."],
    "Russian": ["Школа находится на ул. Лесной.", "Проф. Иванов читает лекции.", "Билет стоит недорого."],
    "Ukrainian": ["Музей стоїть на вул. Садовій.", "Вхід вільний."],
    "Greek": ["Ο κ. Παπάς ήρθε νωρίς.", "Τι ώρα είναι;", "Είναι αργά."],
    "Georgian": ["ეს სახლია.", "ის ხეა."],
    "Armenian": ["Սա տուն է։", "Դա ծառ է։"],
    "Arabic": ["زار د. خالد المدرسة.", "هل تأتي معنا؟", "الطريق طويل."],
    "Hebrew": ["א. כהן פתח את המוזיאון.", "הכניסה חינם."],
    "Urdu": ["یہ گھر ہے۔", "وہ درخت ہے۔"],
    "Hindi": ["डॉ. शर्मा आज आए।", "यह घर है।", "वह पेड़ है।"],
    "Bengali": ["ড. রহমান সেতু খুললেন।", "এটি লম্বা।"],
    "Gujarati": ["આ ઘર છે.", "તે ઝાડ છે."],
    "Tamil": ["இது வீடு.", "அது மரம்."],
    "Amharic": ["ይህ ቤት ነው።", "ያ ዛፍ ነው።"],
    "Burmese": ["ဒါက အိမ်၊ ကျောင်း ဖြစ်သည်။", "ဟိုဟာ သစ်ပင်ဖြစ်သည်။"],
    "Khmer": ["នេះជាផ្ទះ។", "នោះជាដើមឈើ។"],
    "Tibetan": ["འདི་ཁང་པ་རེད།", "དེ་ཤིང་སྡོང་རེད།"],
    "Korean": ['선생님은 "내일은 쉽니다."라고 말했다.', "입장은 무료입니다."],
    "Japanese": ["先生は「今日は終わりです。」と言った。", "駅は近いです。", "本当ですか？"],
    "Chinese": ["今天很好。", "他说：“走吧！”", "对吗？"],
}
MARKUP = ["{}", "{}", "{}[7]", "{}[1][12]", "{}[^a]", "{}²", "{}【3】", "{}[2](a.html)", "**{}**", "*{}*", "__{}__[3]"]


@pytest.mark.parametrize("language", SENTENCES)
def test_finds_the_sentences_that_a_text_was_made_of(language):
    rng = random.Random(language)
    separators = ["", " ", "\n\n"] if language in ("Japanese", "Chinese") else [" ", "  ", "\n\n"]
    for _ in range(30):
        form = rng.choice(["NFC", "NFD"])
        sentences = [unicodedata.normalize(form, one) for one in rng.choices(SENTENCES[language], k=rng.randint(2, 5))]
        sentences = [rng.choice(MARKUP).format(sentence) for sentence in sentences]
        assert split_sentences(rng.choice(separators).join(sentences)) == sentences


def test_paragraphs_may_be_in_different_languages():
    sentences = [sentence for language in ("English", "Russian", "Hindi") for sentence in SENTENCES[language] * 3]
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize("piece", ["„", "(", "[", "*", ".[1]", " ", ".»", "α\u0301", "\u0301"])
def test_a_long_run_of_one_sign_is_one_sentence(piece):
    assert len(split_sentences(f"A{piece * 100_000}b")) == 1


@pytest.mark.parametrize("text", ["", " \n ", "... !", "." * 100_000, "\n" * 100_000], ids=range(5))
def test_no_words_no_sentences(text):
    assert split_sentences(text) == []


@given(st.text('aBя1好のก.。!" \n[]*「」'))
def test_no_letter_is_lost(text):
    assert list(filter(str.isalnum, "".join(split_sentences(text)))) == list(filter(str.isalnum, text))
