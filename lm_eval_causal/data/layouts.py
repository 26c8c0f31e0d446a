"""The names that tools such as RAGAS and LangChain use in their logs for columns, message parts and passage text.

To read another tool's logs, add its names here. Column names are compared without regard to letter case or to the gaps
between their words. A dot leads into a nested object, as in `outputs.answer`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

Names = tuple[str, ...]


@dataclass(frozen=True)
class ToolLayout:
    """The column names in one tool's logs, such as RAGAS's. They apply where the file lacks the `USUAL_NAMES`.

    Attributes:
        tool: The tool or convention that writes this layout.
        columns: For each role, the names of its column. The layout applies where the question has one of its names.
        marks: Columns that show that the layout applies, whatever the question's column is called.
        last_resort: Usual names that mean something else to this tool, and count only if its own column is absent.
    """

    tool: str
    columns: Mapping[str, Names]
    marks: Names = ()
    last_resort: Names = ()


def _prefixed(prefixes: Names, names: Names) -> Names:
    return tuple(prefix + name for prefix in prefixes for name in names)


USUAL_NAMES: Mapping[str, Names] = {
    "question": ("question", "prompt", "source", "article"),
    "answer": ("answer", "response", "summary", "output"),
    "id": ("id",),
    "context": ("context", "passage"),
    "reference": ("reference", "references", "highlights", "target"),
    "system": ("system",),
    "system prompt": ("system_prompt",),
    "history": ("chat_history",),
    "tool results": (),
    "reasoning": ("reasoning_content", "reasoning", "thinking"),
}
REASONING_KEYS = USUAL_NAMES["reasoning"]  # a message may use the same keys

_CHAIN_QUESTIONS = ("question", "query", "input", "messages")
_CHAIN_ANSWERS = ("answer", "result", "output", "response", "messages")
_CHAIN_PASSAGES = ("context", "contexts", "retrieved_contexts", "source_documents", "documents", "docs")
_MESSAGE_CONTENTS = ("answer.content", "response.content", "output.content")
_REQUESTS = ("body.", "request.", "request.body.")
_RESPONSES = ("response.", "response.body.")  # as columns of their own, where a log was flattened into a table

LAYOUTS = (
    ToolLayout(
        "RAGAS",
        {
            "question": ("user_input",),
            "context": ("retrieved_contexts", "contexts"),
            "reference": ("ground_truth", "ground_truths"),
        },
        marks=("retrieved_contexts", "contexts"),
    ),
    ToolLayout(
        "DeepEval",
        {
            "question": ("input", "turns"),
            "answer": ("actual_output",),
            "context": ("retrieval_context",),
            "reference": ("expected_output",),
            "tool results": ("tools_called",),
        },
        marks=("actual_output", "retrieval_context"),
        last_resort=("context",),  # the ideal passages, which the model need not have seen
    ),
    ToolLayout(
        "LangChain",
        {
            "question": ("query", "input"),
            "answer": ("result",),
            "context": ("source_documents", "documents", "docs"),
            "tool results": ("intermediate_steps",),
        },
        marks=("source_documents", "intermediate_steps"),
    ),
    ToolLayout(
        "LangChain evaluation",
        {"reference": ("answer",)},
        marks=("source_documents",),
        last_resort=("answer",),  # here `answer` is the reference, and `result` the model's answer
    ),
    ToolLayout("LangChain message", {"answer": _MESSAGE_CONTENTS}, marks=_MESSAGE_CONTENTS),
    ToolLayout("LangGraph", {"answer": ("generation",), "context": ("documents",)}, marks=("generation",)),
    ToolLayout(
        "LangSmith",
        {
            "question": _prefixed(("inputs.", "input_"), _CHAIN_QUESTIONS),
            "answer": _prefixed(("outputs.", "output_"), (*_CHAIN_ANSWERS, "generations", "choices")),
            "context": _prefixed(("outputs.", "output_", "inputs.", "input_"), _CHAIN_PASSAGES),
            "reference": _prefixed(("reference.", "reference_outputs."), ("answer", "result", "output", "response")),
            "history": ("inputs.chat_history", "input_chat_history"),
        },
        last_resort=("reference",),  # an object that holds the reference
    ),
    ToolLayout(
        "LlamaIndex",
        {
            "question": ("query", "query_str"),
            "answer": ("response.response",),
            "context": ("source_nodes", "response.source_nodes"),
            "reference": ("reference_answer",),
        },
        marks=("source_nodes", "response.source_nodes"),
    ),
    ToolLayout("LlamaIndex data set", {"context": ("reference_contexts",)}, marks=("reference_answer_by", "query_by")),
    ToolLayout(
        "OpenAI chat",
        {
            "question": ("messages", "input.messages", *_prefixed(_REQUESTS, ("messages", "input", "prompt"))),
            "answer": (
                "choices.0.message",
                "message.content",
                "preferred_output",
                *_prefixed(_RESPONSES, ("choices", "output")),
            ),
            "id": ("custom_id",),
            "reference": ("ideal",),
            "system prompt": ("system", *_prefixed(_REQUESTS, ("instructions", "system"))),
        },
        marks=("custom_id",),
        last_resort=("id",),  # in a batch, the id that the service made up
    ),
    ToolLayout(
        "OpenAI responses and evals",
        {
            "question": ("input", "item.input", "item.question"),
            "answer": ("output_text", "sample.output_text"),
            "reference": ("ideal", "item.ideal", "item.ground_truth"),
            "system prompt": ("instructions",),
        },
    ),
    ToolLayout("OpenAI completions", {"answer": ("completion",)}, marks=("completion",)),
    ToolLayout("ShareGPT", {"question": ("conversations", "conversation"), "system prompt": ("system",)}),
    ToolLayout(
        "Alpaca",
        {"question": ("instruction",), "context": ("input",), "history": ("history",), "system prompt": ("system",)},
    ),
)

# Ambiguous column names, each taken as the question column only if the file has no clearer name, such as "prompt".
VAGUE_QUESTION_NAMES = (("query",), ("input",), ("source",))

# Columns that always hold lists. In these, a cell with a malformed list is an error rather than plain text.
CONVERSATION_COLUMNS = ("messages", "conversations", "conversation", "turns", "chat_history", "history")
PASSAGE_COLUMNS = (
    "retrieved_contexts",
    "contexts",
    "retrieval_context",
    "reference_contexts",
    "source_documents",
    "source_nodes",
    "documents",
    "docs",
)
REFERENCE_LIST_COLUMNS = ("references", "answers", "ground_truths")
# Columns whose passages are joined with `|`, as DeepEval writes them. Applies only if the file has `retrieval_context`.
BAR_JOINED_COLUMNS = ("retrieval_context", "context")

# The keys under which a retrieved passage object may hold its text, or a nested object. The first key present wins.
PASSAGE_TEXT_KEYS = (
    "page_content",
    "pageContent",
    "node",
    "text",
    "text_resource",
    "content",
    "contents",
    "chunk",
    "chunk_text",
    "passage",
    "paragraph_text",
    "context",
    "document",
    "body",
    "snippet",
    "kwargs",
    "__data__",
    "_source",
    "payload",
    "metadata",
)
CLASS_KEY = "__class__"  # where an object that was printed as `HumanMessage(...)` keeps the name of its class
# The metadata keys of a retrieved passage, such as its id and retrieval score, which are not part of its content.
PASSAGE_BOOKKEEPING_KEYS = (
    "id",
    "doc_id",
    "chunk_id",
    "file_id",
    "filename",
    "score",
    "type",
    "block_type",
    "lc",
    CLASS_KEY,
)

SYSTEM = "system"
USER = "user"
ASSISTANT = "assistant"
TOOL_CALL = "tool call"
TOOL_RESULT = "tool result"
REASONING = "reasoning"

# The names that logging tools and chat APIs use for each kind of message or message part.
MESSAGE_KINDS: Mapping[str, Names] = {
    SYSTEM: ("system", "developer"),
    USER: ("user", "human"),
    ASSISTANT: ("assistant", "ai", "gpt", "chatgpt", "model", "chatbot", "bot", "bard", "bing"),
    TOOL_CALL: ("function_call", "tool_call", "tool_use", "custom_tool_call", "web_search_call"),
    TOOL_RESULT: (
        "tool",
        "function",
        "observation",
        "ipython",
        "function_response",
        "function_call_output",
        "custom_tool_call_output",
        "file_search_call",
        "tool_response",
        "tool_result",
    ),
    REASONING: ("reasoning", "thinking", "redacted_thinking"),
}
MESSAGE_KIND_KEYS = ("role", "from", "type", "block_type", CLASS_KEY)
MESSAGE_CONTENT_KEYS = ("content", "value", "blocks", "parts", "text", "output", "results", "refusal")
MESSAGE_ENVELOPE_KEYS = ("kwargs", "data", "additional_kwargs")  # LangChain and LlamaIndex keep fields one level down
TOOL_CALL_KEYS = ("tool_calls", "function_call", "arguments")
TOOL_OUTPUT_KEYS = ("output", "observation")  # where the record of a finished call keeps what the tool returned

# The keys under which an API response holds its messages or text. Of several `choices`, the first is the answer.
REPLY_KEYS = ("body", "choices", "generations", "message", "messages", "output", "response", "text")
REPLY_ALTERNATIVES_KEYS = ("choices", "generations")
REPLY_MARKS = ("finish_reason", "source_nodes", "generation_info")  # keys that tell an API response from a JSON answer

# Patterns for LangChain, DeepEval and LlamaIndex objects saved as their `str()`, as pandas and `json.dump` may do.
PRINTED_DOCUMENT = re.compile(r"page_content='(?P<text>.*?)'(?: metadata=\{.*\})?", re.DOTALL)  # LangChain
PRINTED_SOURCE = re.compile(r"deepeval_source=.*?,deepeval_context=(?P<text>.*)", re.DOTALL)  # DeepEval
PRINTED_NODE = re.compile(r"Node ID: \S+\nText: (?P<text>.*?)(?:\nScore: +\S+\n?)?", re.DOTALL)  # LlamaIndex
PRINTED_MESSAGE = re.compile(r"content=(?P<literal>['\"].*?['\"]) additional_kwargs=\{.*")  # LangChain

_KIND_BY_NAME = {name: kind for kind, names in MESSAGE_KINDS.items() for name in names}


def message_kind(message: object) -> str | None:
    """Classify an object or a (role, text) pair as one of `MESSAGE_KINDS`. Returns None if it names no kind."""
    if isinstance(message, list):
        names = message[:1] if len(message) == 2 else []
    elif isinstance(message, dict):
        names = [message.get(key) for key in MESSAGE_KIND_KEYS]
        if isinstance(message.get("id"), list):  # LangChain serializes the path of the message's class as its id
            names += message["id"][-1:]
    else:
        names = []
    for name in names:
        if isinstance(name, str):
            short_name = name.lower().removesuffix("chunk").removesuffix("message")
            if short_name in _KIND_BY_NAME:
                return _KIND_BY_NAME[short_name]
    return None


def is_message(value: object) -> bool:
    """Whether a value is a chat message in any known log format, even a message whose role is unknown."""
    if not isinstance(value, dict):
        return message_kind(value) is not None
    has_role = message_kind(value) is not None or "role" in value or "from" in value
    has_content = any(key in value for key in (*MESSAGE_CONTENT_KEYS, *MESSAGE_ENVELOPE_KEYS, *TOOL_CALL_KEYS))
    return has_role and has_content
