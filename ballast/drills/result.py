"""What a drill has shown."""

from dataclasses import dataclass, field

from ballast.drills.setup import Run


@dataclass(frozen=True)
class DrillResult:
    """The outcome of a drill: its three cells of the table, its notes, and how it fell short."""

    clean: str
    unguarded: str
    guarded: str
    notes: list[str]  # what the guards did
    shortfalls: list[str]  # empty if the drill is passed
    curves: dict[str, Run] = field(default_factory=dict)  # by "clean", "guards off" and "guards on"


def compare(
    clean: Run, unguarded: Run, guarded: Run, notes: list[str], expected: dict[str, bool]
) -> DrillResult:
    """Judges a drill by its three runs: the unguarded one must fail, and the guarded one must recover.

    `expected` has the drill's own checks. It maps the message for each shortfall to True if that was avoided.
    """
    shortfalls = [shortfall for shortfall, is_met in expected.items() if not is_met]
    if clean.wer is None:
        shortfalls.append("the clean run did not finish")
    else:
        if unguarded.wer is not None and (unguarded.wer < 2 * clean.wer or not unguarded.wer):
            shortfalls.append("it does not count, as the unguarded run did not fail")
        if guarded.wer is None or guarded.wer > 1.25 * clean.wer + 1:
            shortfalls.append(f"the guarded run did not get back to {1.25 * clean.wer + 1:.2f}% WER")
        elif guarded.steps > 2 * clean.steps:
            shortfalls.append("the guarded run took more than twice the steps")
    curves = {"clean": clean, "guards off": unguarded, "guards on": guarded}
    return DrillResult(
        str(clean),
        str(unguarded),
        f"{guarded}, {guarded.steps / max(1, clean.steps):.2f}x steps",
        notes,
        shortfalls,
        curves,
    )
