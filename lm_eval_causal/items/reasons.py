"""Why an item has no blind prompt. Each reason completes the sentence "It has no blind prompt, because ..."."""

ONE_OPTION = "there is only one option"
QUESTION_IN_OPTIONS = "the options contain the question"
OPTIONS_NOT_FOUND = "the options cannot be found in the prompt (causal.options names their fields)"
OPTIONS_NOT_DELIMITED = "the end of the last option cannot be told from the question"
NOTHING_TO_REMOVE = "the prompt shows no question that could be removed"
NOT_REMOVABLE = "the prompt cannot be built without the question"
QUESTION_ELSEWHERE = "the rest of the prompt repeats the question"
QUESTION_TRUNCATED = "the question is already cut from a prompt that is too long"
OPTION_MERGES = "an option would merge with the last token of the blind prompt"


class LeftOut(Exception):
    """An intervention cannot be made on an item. The message is one of the reasons above."""
