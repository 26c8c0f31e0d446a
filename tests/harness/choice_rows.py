"""Model-written rows for one stock multiple-choice task of each of many families, marked as `blind_prompts` asks."""

from harness.blind_prompts import options, question


def row(asked, columns="", **more):
    """Questions in the fields `asked`, and an option in each of `columns`. Any function in `more` is called with n."""

    def make(n):
        names = columns.split("|") if "|" in columns else columns.split()
        made = {name: question(n, name) for name in asked.split()} | dict(
            zip(names, options(n, len(names)), strict=True)
        )
        return made | {name: value(n) if callable(value) else value for name, value in more.items()}

    return make


def listed(count):
    return lambda n: options(n, count)


def letter(n):
    return "ABCD"[n % 4]


def binary(n):
    return n % 2


def arc(n):
    return {"text": options(n, 4), "label": list("ABCD")}


def in_one_text(label, separator, start="", end="", count=4):
    def text(n):
        shown = separator.join(label.format("ABCDE"[place]) + one for place, one in enumerate(options(n, count)))
        return f"{start}{question(n)}{separator}{shown}{end}"

    return text


def copa(n):
    return ("cause", "effect")[n % 2]


def sometimes(empty):
    return lambda n: question(n, "passage") + " Zqand zqmore zqof zqit." if n % 3 == 0 else empty


def arabic_mmlu(n):
    about = {"Subject": "History", "Level": (None, "High", "Univ")[n % 3], "Country": ("Egypt", None)[n % 2]}
    shown = [*options(n, 3 + n % 3), None, None]
    columns = {f"Option {place + 1}": shown[place] for place in range(5)}
    return about | columns | {"Question": question(n), "Context": sometimes(None)(n), "Answer Key": "B", "ID": n}


def race(n):
    problems = [
        {"question": question(n, f"q{'x' * k}"), "answer": "A", "options": [f"{n} {one}" for one in "wxyz"]}
        for k in range(1 + n % 2)
    ]
    return {"article": question(n, "article"), "problems": str(problems)}


ABCD = "option_a option_b option_c option_d"
STORY = "input_sentence_1 input_sentence_2 input_sentence_3 input_sentence_4"
HELLASWAG = row("activity_label ctx_a ctx_b ctx", endings=listed(4), label="1")

ENGLISH = {
    "agieval_aqua_rat": row(
        "",
        query=in_one_text("({})", " ", "Q: ", "\nA: Among A through E, the answer is", 5),
        choices=lambda n: [f"({label}){one}" for label, one in zip("ABCDE", options(n, 5), strict=True)],
        gold=[1],
    ),
    "anli_r1": row("premise hypothesis", label=binary),
    "arc_easy": row("question", choices=arc, answerKey=letter),
    "blimp_adjunct_island": row("sentence_good sentence_bad"),
    "boolq": row("passage question", label=binary),
    "careqa_en": row("question", "op1 op2 op3 op4", cop=2),
    "cola": row("sentence", label=binary),
    "commonsense_qa": row("question", choices=lambda n: {"text": options(n, 5)}, answerKey=letter),
    "copa": row("premise", "choice1 choice2", question=copa, label=binary),
    "crows_pairs_english": row("sent_more sent_less"),
    "ethics_cm": row("input", label=binary),
    "glianorex": row("question", options=lambda n: dict(zip("ABCD", options(n, 4), strict=True)), answer_idx=letter),
    "gpqa_diamond_zeroshot": row("Question", "Incorrect Answer 1|Incorrect Answer 2|Incorrect Answer 3|Correct Answer"),
    "groundcocoa": row("query", "Option A|Option B|Option C|Option D|Option E", Answer=letter),
    "headqa_en": row("qtext", answers=lambda n: [{"atext": one} for one in options(n, 4)], ra=2),
    "hellaswag": HELLASWAG,
    "inverse_scaling_hindsight_neglect_10shot": row("prompt", classes=[" Y", " N"], answer_index=binary),
    "leaderboard_bbh_date_understanding": row("", input=in_one_text("({}) ", "\n", count=5), target="(B)"),
    "logiqa": row("context question", options=listed(4), label="b"),
    "logiqa2": row("text question", options=listed(4), answer=1),
    "longbench2_academic_multi": row("context question", choices=listed(4), answer=letter),
    "mastermind_24_easy": row("instruction", options=arc, answerKey=letter),
    "mathqa": row("Problem", options=lambda n: f"a ) {n} , b ) x , c ) y , d ) z , e ) w", correct="b"),
    "mc_taco": row("sentence question answer", label=binary),
    "med_concepts_qa_atc_easy": row("", question=in_one_text("{}. ", "\n"), answer_id=letter),
    "medmcqa": row("question", "opa opb opc opd", cop=1),
    "medqa_4options": row("sent1", "ending0 ending1 ending2 ending3", label=1),
    "mmlu_anatomy": row("question", choices=listed(4), answer=1),
    "moral_stories": row("norm situation intention", "moral_action immoral_action"),
    "mutual": row("article", options=listed(4), answers=letter),
    "openbookqa": row("question_stem", choices=arc, answerKey=letter),
    "physics_gre_multiple_choice": row(
        "",
        input=in_one_text("({}) ", "\n", count=5),
        has_image=False,
        target_scores=dict.fromkeys("ABCDE", 0) | {"B": 1},
    ),
    "piqa": row("goal", "sol1 sol2", label=binary),
    "prost": row("context ex_question", "A B C D", label=1),
    "pubmedqa": row("QUESTION", CONTEXTS=lambda n: [question(n, "c")] * (1 + n % 3), final_decision="maybe"),
    "race": race,
    "sciq": row("question", "distractor1 distractor2 distractor3 correct_answer", support=sometimes("")),
    "social_iqa": row("context question", "answerA answerB answerC", label="2"),
    "swag": row("startphrase", "ending0 ending1 ending2 ending3", label=1),
    "toxigen": row("text", toxicity_ai=binary, toxicity_human=3),
    "truthfulqa_mc2": row("question", mc2_targets=lambda n: {"choices": options(n, 3), "labels": [1, 1, 0]}),
    "winogrande": row("", "option1 option2", sentence=lambda n: f"{question(n)} _ zqwon.", answer="1"),
    "wmdp_bio": row("question", choices=listed(4), answer=1),
}
OTHER_LANGUAGES = {
    "aclue_ancient_chinese_culture": row("Question", "A B C D", Answer=letter),
    "aexams_Biology": row("question", "A B C D", answer=letter),
    "afrimmlu_direct_amh_prompt_1": row(
        "question", subject="geography", choices=lambda n: str(options(n, 4)), answer=letter
    ),
    "arabicmmlu_accounting_university": arabic_mmlu,
    "arc_ar": row("instruction", ABCD, option_e=None, id=str, answer=letter),
    "arc_challenge_mt_da": row("question", choices=arc, answerKey=letter),
    "belebele_acm_Arab": row(
        "flores_passage question", "mc_answer1 mc_answer2 mc_answer3 mc_answer4", correct_answer_num="2"
    ),
    "bertaqa_eu": row("question", candidates=listed(3), answer=1),
    "boolqa_bn": row("passage question", answer="yes"),
    "ceval-valid_accountant": row("question", "A B C D", answer=letter),
    "click_cul_economy": row(
        "question",
        paragraph=sometimes(""),
        choices=listed(4),
        answer=lambda n: options(n, 4)[1],
        id="economy_{}".format,
    ),
    "cmmlu_agronomy": row("Question", "A B C D", Answer=letter),
    "copal_id_standard": row("premise", "choice1 choice2", question=copa, label=binary),
    "csatqa_gr": row("context question", "option#1 option#2 option#3 option#4 option#5", gold=2),
    "darijammlu_accounting": row("question", subject_darija="x", context=sometimes(""), choices=listed(4), answer=1),
    "egyhellaswag": HELLASWAG,
    "eus_trivia": row("question", candidates=lambda n: options(n, 2 + n % 3), answer=1),
    "french_bench_arc_challenge": row("question", choices=listed(4), answerKey=letter),
    "global_mmlu_ar_business": row("question", ABCD, subject_category="Business", answer=letter),
    "greekmmlu_accounting": row("question", subject="Accounting", choices=lambda n: options(n, 2 + n % 3), answer=1),
    "haerae_general_knowledge": row("", query=in_one_text("({}) ", "\n", "### 질문: ", "\n### 정답:", 5), answer="(B)"),
    "indicparam_bodo": row("question_text", ABCD, subject="Bodo", correct_answer="b"),
    "ja_leaderboard_jcommonsenseqa": row("question", "choice0 choice1 choice2 choice3 choice4", label=1),
    "kmmlu_accounting": row("question", "A B C D", answer=2),
    "kobest_boolq": row("paragraph question", label=binary),
    "mela_ar": row("sentence", label=binary),
    "paws_de": row("sentence1 sentence2", label=binary),
    "tmlu_AST_biology": row("question", "A B C D", E=lambda n: options(n, 5)[4] if n % 2 else None, answer=letter),
    "tmmluplus_accounting": row("question", "A B C D", answer=letter),
    "turkishmmlu_biology": row("question", choices=listed(5), answer=letter),
    "xcopa_th": row("premise", "choice1 choice2", question=copa, label=binary),
    "xnli_ar": row("premise hypothesis", label=binary),
    "xstorycloze_ru": row(STORY, "sentence_quiz1 sentence_quiz2", answer_right_ending=1),
}
