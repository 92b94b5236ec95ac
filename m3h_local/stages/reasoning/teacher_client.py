"""One question to the teacher's server through OpenAI's SDK, and what each kind of reply means."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PIL import Image
from pydantic import ValidationError

from m3h_local.data.images.decode import data_url
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.records import Sections
from m3h_local.settings import TeacherSettings
from m3h_local.stages.cache.retry import ModelFault
from m3h_local.stages.reasoning.prompt import TEACHER_PROMPT
from m3h_local.stages.reasoning.rate_limit import RateLimit, RateLimited
from m3h_local.stages.reasoning.sections import is_refusal, names_a_section, parse_sections

OPENAI = "https://api.openai.com/v1"
# OpenAI looks at no more.
LONGEST_SIDE = 2048
# A question's picture costs a single tile.
QUESTION_SIDE, LIKELIEST_TOKENS = 512, 5
SPENT = ("insufficient_quota", "billing_not_active", "billing_hard_limit_reached")
FILTERED = ("content_policy_violation", "content_filter", "moderation_blocked")
REFUSED = "the teacher refused"
OFF_FORMAT = "the teacher's answer lacks the three sections"
CUT_SHORT = "the teacher's answer was empty or cut short"
# Ollama and llama-cpp-python read only the older name for the limit, and OpenAI's models refuse it.
LIMIT_NAMES = ("max_tokens", "max_completion_tokens")


class ServerUnreachable(ModelFault):
    """No connection could be made."""


class Rejected(ModelFault):
    """The server finds fault with the request: with this image, or with all."""


class Unfinished(ModelFault):
    """It was paid for, but is neither an answer nor a refusal."""

    @classmethod
    def under(cls, settings: TeacherSettings) -> "Unfinished":
        hidden = ", or turn hidden reasoning off with --set teacher.reasoning_effort=none"
        return cls(
            f"{CUT_SHORT} within {settings.max_tokens:,} tokens. Allow more with --set teacher.max_tokens="
            f"{4 * settings.max_tokens}{hidden * (settings.effort.get('reasoning_effort') != 'none')}"
        )


class NoLogProbabilities(M3HError):
    def __init__(self) -> None:
        super().__init__("The teacher's server gives no log-probabilities.")


@dataclass(frozen=True)
class Reply:
    """What was paid for: sections, or why there are none."""

    sections: Sections
    declined: str
    seconds: float
    prompt_tokens: int = 0
    completion_tokens: int = 0
    # If they were asked for, the likeliest first tokens with their log-probabilities.
    tokens: Sequence[tuple[str, float]] = ()


def server_address(settings: TeacherSettings) -> str:
    try:
        address = (
            settings.base_url or TeacherSettings(base_url=os.environ.get("OPENAI_BASE_URL", "")).base_url
        )
    except ValidationError as error:
        raise M3HError(f"OPENAI_BASE_URL is invalid ({describe_invalid(error)}). Correct it.") from None
    return (address or OPENAI).rstrip("/")


def sampling(settings: TeacherSettings) -> dict[str, Any]:
    return settings.model_dump(include={"temperature", "top_p"}, exclude_none=True) | settings.effort


class TeacherClient:
    def __init__(self, settings: TeacherSettings) -> None:
        try:
            import openai
        except ImportError:
            raise M3HError(
                "OpenAI's SDK is not installed. In the checkout, run pip install '.[openai]'."
            ) from None
        self.settings, self.address = settings, server_address(settings)
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable() and self._key):
            raise M3HError(
                "OPENAI_API_KEY does not hold a key. Set it; any word does for a server that checks none."
            )
        # A redirect would take the images to a host that the user was not told of.
        http = openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"response": [_leave_429_to_us]})
        self.sdk = openai.OpenAI(
            api_key=self._key,
            base_url=self.address,
            timeout=settings.timeout,
            max_retries=settings.retries,
            http_client=http,
        )
        self.rate_limit = RateLimit()
        self._limit_names = list(LIMIT_NAMES[self.address == OPENAI :])

    def ask(self, image: Image.Image) -> Reply:
        """Raises ModelFault for what may pass or concerns this image, and M3HError for what concerns all."""
        content = _content(TEACHER_PROMPT, image, LONGEST_SIDE)
        tokens, options = self.settings.max_tokens, sampling(self.settings)
        return self.rate_limit.within(lambda: self._request(content, tokens, options, self._read))

    def first_token(self, prompt: str, image: Image.Image | None) -> Reply:
        content = _content(prompt, image, QUESTION_SIDE)
        options = {"logprobs": True, "top_logprobs": LIKELIEST_TOKENS, **self.settings.effort}
        return self.rate_limit.within(lambda: self._request(content, 1, options, _read_first_token))

    def _request(
        self, content: Any, tokens: int, options: dict[str, Any], read: Callable[[Any, float], Reply]
    ) -> Reply:
        import openai

        start = time.monotonic()
        limits: dict[str, Any] = dict.fromkeys(self._limit_names, tokens)
        # Raised from None throughout: a server may quote the key, and a traceback would show it.
        try:
            completion = self.sdk.chat.completions.create(
                model=self.settings.model,
                messages=[{"role": "user", "content": content}],
                **options,
                **limits,
            )
            return read(completion, time.monotonic() - start)
        except openai.APITimeoutError:
            raise ModelFault(f"the teacher did not answer in {self.settings.timeout:g} s") from None
        except openai.APIConnectionError:
            raise ServerUnreachable(f"{self.address} cannot be reached") from None
        except openai.APIStatusError as error:
            if error.code in FILTERED:
                return Reply(Sections(), REFUSED, time.monotonic() - start)
            named = [name for name in limits if name in f"{error.param} {error.body}"]
            if error.status_code == 400 and named and len(limits) > 1:
                self._limit_names = [name for name in limits if name != named[0]]
                return self._request(content, tokens, options, read)
            if "logprobs" in options and "logprobs" in f"{error.param} {error.body}":
                raise NoLogProbabilities from None
            raise self._fault(error) from None
        except (ValueError, AttributeError, TypeError, IndexError):
            raise ModelFault(f"{self.address} did not answer with a chat completion") from None

    def _read(self, completion: Any, seconds: float) -> Reply:
        choice = completion.choices[0]
        # An open model's thinking comes first, and its chat template may have opened the block for it.
        text = self._redacted(choice.message.content or "").rpartition("</think>")[2]
        sections = parse_sections(text) if names_a_section(text) else Sections()
        declined = ""
        if choice.finish_reason == "content_filter" or (
            choice.message.refusal and choice.finish_reason != "length"
        ):
            declined = REFUSED
        elif choice.finish_reason == "length" or "<think>" in text or not text.strip():
            declined = CUT_SHORT
        elif is_refusal(text):
            declined = REFUSED
        elif not all(sections):
            declined = OFF_FORMAT
        return Reply(Sections() if declined else sections, declined, seconds, *_usage(completion))

    def _fault(self, error: Any) -> Exception:
        message = error.body.get("message") if isinstance(error.body, dict) else error.body
        said = f"{error.status_code}: {' '.join(self._redacted(str(message)).split())[:200].rstrip('.')}"
        if error.status_code == 401 or error.code == "invalid_api_key":
            # Its message is left out, since OpenAI's quotes a part of the key.
            return M3HError(f"{self.address} rejects the key ({error.status_code}). Check OPENAI_API_KEY.")
        if error.code in SPENT or error.type in SPENT:
            return M3HError(f"The teacher's quota is spent ({said}). Add credit, and repeat the command.")
        if error.status_code == 429:
            if "request too large" in said.lower():
                return M3HError(
                    f"One request is over the teacher's rate limit ({said}). Lower teacher.max_tokens, "
                    "or have the limit raised."
                )
            return RateLimited(said, _seconds_asked(error.response.headers))
        if error.status_code == 403 and error.code != "model_not_found":
            is_region = error.code == "unsupported_country_region_territory"
            return M3HError(
                f"{self.address} does not serve your region ({said}). Use --reasoner local."
                if is_region
                else f"{self.address} forbids the request ({said}). Check what your account may use."
            )
        if (
            error.code == "model_not_found"
            or error.status_code in (403, 404, 410)
            or 300 <= error.status_code < 400
        ):
            return M3HError(
                f"{self.address} does not serve {self.settings.model} ({said}). "
                "It may have been withdrawn. Check teacher.model, teacher.base_url and the models that "
                "your account may use."
            )
        if error.param in ("temperature", "top_p", "reasoning_effort"):
            other = " or --set teacher.reasoning_effort=none" * (not self.settings.effort)
            return M3HError(
                f"The teacher rejects a setting ({said}). Pass --set teacher.{error.param}={other}"
            )
        kind = Rejected if error.status_code in (400, 413, 415, 422) else ModelFault
        return kind(f"the teacher failed ({said})")

    def _redacted(self, text: str) -> str:
        # A short stand-in such as "none" is no secret, and would match ordinary words.
        text = text.replace(self._key, "[key]") if len(self._key) >= 8 else text
        return re.sub(r"\bsk-[\w-]*\*+\w*", "[key]", text)  # OpenAI's way of quoting a part of it.


def _content(prompt: str, image: Image.Image | None, side: int) -> list[dict[str, Any]]:
    pictures = (
        [{"type": "image_url", "image_url": {"url": data_url(image, side, quality=90)}}] if image else []
    )
    return [{"type": "text", "text": prompt}, *pictures]


def _read_first_token(completion: Any, seconds: float) -> Reply:
    choice = completion.choices[0]
    written = choice.logprobs.content if choice.logprobs else None
    if not (written or choice.message.refusal or choice.finish_reason == "content_filter"):
        raise NoLogProbabilities
    tokens = [(own.token, own.logprob) for own in written[0].top_logprobs] if written else []
    return Reply(Sections(), "", seconds, *_usage(completion), tokens)


def _usage(completion: Any) -> tuple[int, int]:
    usage = completion.usage
    return (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)


def _leave_429_to_us(response: Any) -> None:
    """The SDK would retry each request on its own, and a spent quota too."""
    if response.status_code == 429:
        response.headers["x-should-retry"] = "false"


def _seconds_asked(headers: Any) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := unit * float(headers[name])) > 0:
                return seconds
    return None
