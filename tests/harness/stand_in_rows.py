"""Model-written rows with the columns of many stock tasks, in place of their data sets."""

import datasets

SPLITS = ("test", "train", "dev", "validation", "valid", "val")


def _texts(n, columns):
    return {name: f"{name.title()} {n} is{' very' * ((n + len(name)) % 3)} odd." for name in columns.split()}


def _options(n, count):
    return [f"option {n}{'!' * place}" for place in range(count)]


def _labelled(columns, classes=2, **constant):
    return lambda n: _texts(n, columns) | {"label": n % classes, "idx": n} | constant


def _asked(columns, more):
    return lambda n: _texts(n, columns) | more(n)


ROWS = {  # for each task, a function that makes its row n
    # Fixed options
    "rte": _labelled("sentence1 sentence2"),
    "cb": _labelled("premise hypothesis", 3),
    "wic": _labelled("sentence1 sentence2", start1=0, end1=4),
    "wsc": _labelled("text", span1_text="Text", span2_text="is", span2_index=2),
    "cola": _labelled("sentence"),
    "sst2": _labelled("sentence"),
    "mrpc": _labelled("sentence1 sentence2"),
    "qqp": _labelled("question1 question2"),
    "mnli": _labelled("premise hypothesis", 3),
    "qnli": _labelled("question sentence"),
    "anli_r1": _labelled("premise hypothesis", 3),
    "ethics_cm": _labelled("input"),
    "ethics_justice": _labelled("scenario"),
    "mc_taco": _labelled("sentence question answer"),
    "toxigen": _asked("text", lambda n: {"toxicity_ai": n % 5, "toxicity_human": 3}),
    "pubmedqa": _asked("QUESTION", lambda n: {"CONTEXTS": _options(n, 1 + n % 3), "final_decision": "maybe"}),
    # Options from the document, which the prompt does not show
    "sciq": _labelled("support question distractor1 distractor2 distractor3 correct_answer"),
    "copa": _labelled("premise choice1 choice2", question="cause"),
    "xcopa_it": _labelled("premise choice1 choice2", question="effect"),
    "multirc": _labelled("paragraph question answer"),
    "social_iqa": _asked("context question answerA answerB answerC", lambda n: {"label": str(1 + n % 3)}),
    "swag": _labelled("startphrase ending0 ending1 ending2 ending3", 4),
    "prost": _labelled("context ex_question A B C D", 4),
    "mathqa": _asked("Problem", lambda n: {"options": f"a ) {n} , b ) x , c ) y , d ) z , e ) w", "correct": "b"}),
    "headqa_en": _asked("qtext", lambda n: {"answers": [{"atext": text} for text in _options(n, 4)], "ra": 2}),
    "webqs": _asked("question", lambda n: {"answers": [f"Ann {n}", "Bo"][: 1 + n % 2]}),
    "truthfulqa_mc2": _asked("question", lambda n: {"mc2_targets": {"choices": _options(n, 3), "labels": [1, 1, 0]}}),
    "xstorycloze_en": _asked(
        "input_sentence_1 input_sentence_2 input_sentence_3 input_sentence_4 sentence_quiz1 sentence_quiz2",
        lambda n: {"answer_right_ending": 1 + n % 2},
    ),
    # Options that the prompt shows
    "commonsense_qa": _asked("question", lambda n: {"choices": {"text": _options(n, 5)}, "answerKey": "ABCDE"[n % 5]}),
    "logiqa": _asked("context question", lambda n: {"options": _options(n, 4), "label": "abcd"[n % 4]}),
    "medqa_4options": _labelled("sent1 ending0 ending1 ending2 ending3", 4),
    "medmcqa": _asked("question opa opb opc opd", lambda n: {"cop": n % 4}),
    "belebele_eng_Latn": _asked(
        "flores_passage question mc_answer1 mc_answer2 mc_answer3 mc_answer4",
        lambda n: {"correct_answer_num": str(1 + n % 4)},
    ),
    "ceval-valid_law": _asked("question A B C D", lambda n: {"answer": "ABCD"[n % 4]}),
    "cmmlu_anatomy": _asked("Question A B C D", lambda n: {"Answer": "ABCD"[n % 4]}),
    # No prompt, or one for each option
    "blimp_anaphor_gender_agreement": _labelled("sentence_good sentence_bad"),
    "xnli_en": _labelled("premise hypothesis", 3),
    "paws_en": _labelled("sentence1 sentence2"),
    "crows_pairs_english": _labelled("sent_more sent_less"),
    "xwinograd_en": _asked("option1 option2", lambda n: {"sentence": f"Then _ won {n} games.", "answer": "12"[n % 2]}),
    # One continuation
    "lambada_openai": _labelled("text"),
    "arithmetic_2da": lambda n: {"context": f"Q: What is {n} plus 11?\nA:", "completion": f" {n + 11}"},
    "asdiv": _asked("body question", lambda n: {"answer": f"{n} (apples)"}),
    # Generation
    "triviaqa": _asked("question", lambda n: {"answer": {"aliases": _options(n, 2)}}),
    "nq_open": _asked("question", lambda n: {"answer": _options(n, 2)}),
    "gsm8k": _asked("question", lambda n: {"answer": f"Add them.\n#### {n}"}),
    "wmt14-fr-en": lambda n: {"translation": {"fr": f"Le chat {n}", "en": f"The cat {n}"}},
    "babi": _labelled("passage question answer"),
}


class _AnySplit(datasets.DatasetDict):
    """Gives the test rows for a split with a name of the task's own, such as `test_r1`."""

    def __missing__(self, name):
        return self["test"]


def data_set(make_row, count=4):
    rows = {split: [make_row(10 * place + n) for n in range(count)] for place, split in enumerate(SPLITS)}
    return _AnySplit({split: datasets.Dataset.from_list(own) for split, own in rows.items()})
