"""Every configuration key, with its default and range. docs/configuration.md explains them."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    create_model,
    field_validator,
)

from ballast.config.parts import FRONT_ENDS, LOSS_TERMS, OPTIMIZERS, part_names

Share = Annotated[float, Field(ge=0, le=1)]
Speed = Annotated[float, Field(ge=0.5, le=2)]
Decay = Literal["cosine", "linear", "none"]
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """A section of the configuration: frozen, and with no unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("it is not a switch")
        return value

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def non_defaults(self) -> dict[str, Any]:
        """Returns the keys that differ from their defaults, which stay the same when a release adds keys."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


if TYPE_CHECKING:
    FrontEndName = str
    OptimizerName = str
else:  # the choices are the files that there are
    FrontEndName, OptimizerName = Literal[part_names(FRONT_ENDS)], Literal[part_names(OPTIMIZERS)]


class FeatureConfig(Section):
    """`features`: the front end, and how stage 2 stores its output."""

    kind: FrontEndName = "filterbank"
    sample_rate: Annotated[int, Field(ge=4000, le=96000)] = 16000
    num_bins: Annotated[int, Field(ge=1, le=4096)] = 80
    speeds: tuple[Speed, ...] = (0.9, 1.0, 1.1)
    storage: Literal["plain", "compressed", "none"] = "plain"

    @field_validator("speeds")
    @classmethod
    def _include_the_original(cls, speeds: tuple[float, ...]) -> tuple[float, ...]:
        if 1.0 not in speeds:
            raise ValueError("the list should include 1.0")
        return tuple(sorted(set(speeds)))

    def to_stored(self) -> dict[str, Any]:
        """Returns the settings as features and models record them, which is without the default `kind`.

        Filterbanks that an earlier release made thus keep their digest, and are not computed again.
        """
        return {key: value for key, value in self.to_dict().items() if (key, value) != ("kind", "filterbank")}

    def unperturbed(self) -> "FeatureConfig":
        """Returns the settings for dev and test, which have one speed."""
        return self.model_copy(update={"speeds": (1.0,)})

    def model_input(self) -> "FeatureConfig":
        """Returns only the settings that a trained model depends on."""
        return self.model_copy(update={"speeds": (1.0,), "storage": "plain"})


class SourceConfig(Section):
    """`source`: how a corpus is read, where its files do not say."""

    columns: dict[str, Name] = {}
    tiers: tuple[Name, ...] = ()

    @field_validator("columns", mode="before")
    @classmethod
    def _a_number_is_a_name(cls, columns: Any) -> Any:
        return {str(key): value for key, value in columns.items()} if isinstance(columns, dict) else columns

    @field_validator("tiers", mode="before")
    @classmethod
    def _one_tier_is_a_list(cls, tiers: Any) -> Any:
        tiers = [tiers] if isinstance(tiers, str | int) else tiers
        return list(map(str, tiers)) if isinstance(tiers, list) else tiers


class TextConfig(Section):
    """`text`: how transcripts are normalised and scored."""

    unicode: Literal["NFC", "NFKC", "none"] = "NFC"
    case: Literal["keep", "lower", "upper"] = "keep"
    punctuation: Literal["keep", "remove"] = "keep"
    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}([-_][A-Za-z0-9]+)*$")] | None = None
    noise_tags: tuple[Name, ...] = ("<*>", "[*]", "++*++")
    score_by: Literal["auto", "word", "char"] = "auto"


class AuditConfig(Section):
    """`audit`: what stage 4 drops, and when it stops."""

    wordless: Literal["train", "drop"] = "train"
    max_drop_share: Share = 0.1
    max_unknown_share: Share = 0.05


class TokenConfig(Section):
    """`tokens`: the units that the model predicts."""

    kind: Literal["bpe", "unigram", "char", "word", "phone"] = "bpe"
    vocab_size: PositiveInt = 500
    source: str | None = None
    lexicon: str | None = None
    word_ends: Literal["space", "marked"] = "space"
    stress: Literal["keep", "remove"] = "keep"
    guess: bool = False


class ModelConfig(Section):
    """`model`: the network's class and its options."""

    class_name: str = Field("conformer", alias="class")
    options: dict[str, JsonValue] = {}
    subtract_utterance_mean: bool = False


class AugmentConfig(Section):
    """`augment`: SpecAugment and noise."""

    freq_masks: NonNegativeInt = 2
    freq_mask_share: Share = 0.2
    freq_warp: Annotated[float, Field(ge=0, le=0.25)] = 0.0
    time_masks_per_second: NonNegativeFloat = 1.0
    time_mask_frames: NonNegativeInt = 10
    noise_dir: str | None = None
    noise_share: Share = 0.5
    noise_snr: tuple[float, float] = (5.0, 20.0)


class _MainLoss(Section):
    """The keys of `criterion` that choose the main loss."""

    class_name: str = Field("ctc", alias="class")
    backend: Literal["auto", "k2", "torch"] = "auto"


_TERMS = part_names(LOSS_TERMS)
if TYPE_CHECKING:
    _WithTermWeights = _MainLoss
else:  # a key for each file of a loss term
    _WithTermWeights = create_model(
        "Weights", __base__=_MainLoss, **dict.fromkeys(_TERMS, (NonNegativeFloat, 0.0))
    )


class CriterionConfig(_WithTermWeights):
    """`criterion`: the main loss, and the weight of each further loss term, such as `consistency`."""

    def term_weights(self) -> dict[str, float]:
        """Returns the weights of the further loss terms that are in use, by name."""
        return {name: weight for name in _TERMS if (weight := getattr(self, name))}


class GroupConfig(Section):
    """An entry of `optim.groups`: weights with a learning rate and a schedule of their own."""

    names: Annotated[tuple[Name, ...], Field(min_length=1)]
    lr_scale: NonNegativeFloat = 1.0
    start_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    warmup_share: Share | None = None
    decay: Decay | None = None


class OptimConfig(Section):
    """`optim`: the optimizer and its learning-rate schedule."""

    name: OptimizerName = "adamw"
    lr: NonNegativeFloat = 0.001
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.01
    warmup_share: Share = 0.1
    decay: Decay = "cosine"
    final_lr_share: Share = 0.02
    groups: tuple[GroupConfig, ...] = ()


class TrainConfig(Section):
    """`train`: epochs, batches, the device and checkpoints."""

    epochs: PositiveInt = 20
    seed: NonNegativeInt = 0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    batch_seconds: PositiveFloat = 100.0
    fit_batch: bool = False
    compile: bool = False
    accumulate: PositiveInt = 1
    dev_seconds: PositiveFloat | None = None
    log_every: PositiveInt = 20
    checkpoint_every: NonNegativeInt = 0
    keep_checkpoints: PositiveInt = 2
    combine_last: PositiveInt = 3
    freeze: tuple[Name, ...] = ()

    def steps_for(self, epoch_seconds: float) -> float:
        """Returns about how many steps one worker would take in all, if an epoch has that much audio."""
        return self.epochs * epoch_seconds / (self.batch_seconds * self.accumulate)


class ParallelConfig(Section):
    """`parallel`: the warm start, and how workers merge their work."""

    warm_share: Share | None = None
    warm_dev_error: NonNegativeFloat | None = None
    period: PositiveInt | None = None
    method: Literal["orthogonal", "mean", "ddp"] = "orthogonal"
    lr_exponent: Share = 0.5
    deadline_seconds: Annotated[float, Field(ge=1)] = 300.0


class GuardConfig(Section):
    """`guards`: whether they are on, and the disk that incidents may take."""

    enabled: bool = True
    incident_mb: NonNegativeFloat = 2000.0


class GraphConfig(Section):
    """`graph`: the language model and the decoding graph of stage 7."""

    enabled: bool = True
    order: Annotated[int, Field(ge=1, le=6)] = 3
    units: Literal["auto", "word", "token"] = "auto"
    engine: Literal["auto", "flashlight", "k2"] = "auto"
    text: tuple[Name, ...] = ()
    arpa: str | None = None
    lexicon: str | None = None
    max_arcs: PositiveInt = 30_000_000

    @field_validator("text", mode="before")
    @classmethod
    def _one_file_is_a_list(cls, files: Any) -> Any:
        return [files] if isinstance(files, str) else files


class DecodeConfig(Section):
    """`decode`: the beams of stage 8, and the weights that it tries."""

    lm_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (
        0.1,
        0.2,
        0.35,
        0.5,
        0.75,
        1.0,
        1.5,
    )
    word_penalties: Annotated[tuple[float, ...], Field(min_length=1)] = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0)
    prior_weights: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.0, 0.2, 0.4, 0.6, 0.8)
    beam: PositiveFloat = 20.0
    hypotheses: Annotated[int, Field(ge=1, le=100_000)] = 300
    lattice_beam: PositiveFloat = 12.0
    max_active: Annotated[int, Field(ge=2, le=10_000_000)] = 5000
    nbest: Annotated[int, Field(ge=0, le=1000)] = 0


class Config(Section):
    """The whole configuration."""

    source: SourceConfig = SourceConfig()
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    tokens: TokenConfig = TokenConfig()
    audit: AuditConfig = AuditConfig()
    model: ModelConfig = ModelConfig.model_validate({})
    augment: AugmentConfig = AugmentConfig()
    criterion: CriterionConfig = CriterionConfig.model_validate({})
    optim: OptimConfig = OptimConfig()
    train: TrainConfig = TrainConfig()
    parallel: ParallelConfig = ParallelConfig()
    guards: GuardConfig = GuardConfig()
    graph: GraphConfig = GraphConfig()
    decode: DecodeConfig = DecodeConfig()

    def with_training(self, **changes: Any) -> "Config":
        """Returns a copy with these keys of `train` changed."""
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})
