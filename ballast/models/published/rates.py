"""The peak rates at which AdamW is known to fine-tune a published encoder without wrecking it."""

SAFE_RATE = 0.001  # for the output layer, LoRA and adapters
SAFE_ENCODER_SHARE = 0.08  # of that; at 0.2 and without dropout, wav2vec2-base-960h can collapse


def body_share(train_only: str) -> float:
    """Returns the safe rate of the body's trained weights, as a share of `SAFE_RATE`."""
    return SAFE_ENCODER_SHARE if train_only == "all" else 1.0
