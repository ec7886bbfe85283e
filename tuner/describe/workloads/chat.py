"""The `chat` workload: two questions, then a conversation, in turn."""

from tuner.core.records import Request, Task
from tuner.describe.workloads.material import in_turn, material, message, subjects
from tuner.describe.workloads.workload import REPLY_TOKENS


def chat_task(number: int) -> Task:
    index, place = divmod(number, 3)
    opening, *later = _texts(number)
    if place < 2:
        return (Request(f"chat/question-{2 * index + place}", "question", (message("user", opening),), REPLY_TOKENS),)
    messages = (message("user", opening), message("assistant", later[0]), message("user", later[1]))
    return (
        Request(f"chat/conversation-{index}/0", "conversation", messages[:1], REPLY_TOKENS),
        Request(f"chat/conversation-{index}/1", "conversation", messages, REPLY_TOKENS, continues=True),
    )


def _texts(number: int) -> list[str]:
    """The opening, and for a conversation the scripted reply and the follow-up: written out, or else composed."""
    written = material("chat")
    index, place = divmod(number, 3)
    if index < len(written["conversations"]):
        return [written["questions"][2 * index + place]] if place < 2 else list(written["conversations"][index])
    subject, turn, group = subjects()[number - 3 * len(written["conversations"])]
    opening = in_turn(group["forms"], turn).format(subject)
    return [opening, in_turn(material("subjects")["replies"], index), in_turn(group["follow_ups"], turn)]
