"""What the vision-language model is asked. It is told neither a label nor the task's topic."""

from m3h_local.stages.vision_model import Question

MAX_CAPTION_CHARACTERS = 700

QUESTIONS = (
    Question(
        "In this meme, what happens, and what does it lead to?",
        "The situation in this meme is that",
    ),
    Question(
        "What does the picture stand for, and what is the joke really saying?",
        "The meme uses the picture of",
    ),
    Question(
        "How does the person in this meme feel, and why?",
        "The person in the meme feels",
    ),
)


def context(caption: str) -> str:
    words = " ".join(caption.replace('"', "'").split())[:MAX_CAPTION_CHARACTERS]
    return f'This is a meme. Its text reads: "{words}"' if words else "This is a meme with no text."
