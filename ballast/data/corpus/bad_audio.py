"""The errors of audio that cannot be used."""

from ballast.errors import InputError

NO_DECODER = "no_decoder"  # the reason of audio that may be readable once the extra `media` is installed


class BadAudio(InputError):
    """An error that makes one utterance unusable and leaves the others unaffected.

    `reason` is its name in findings.jsonl.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class AudioAway(BadAudio):
    """Audio that the system or its command could not deliver, which may be different a moment later."""
