"""Stage 4: writes a data directory of what can be trained on, and lists the rest."""

from pathlib import Path

from ballast.audit.alignment import find_unalignable
from ballast.audit.findings import FINDINGS_FILE, Finding, count_reasons, write_findings
from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.data.features import FeatureSet, hours, read_feature_set, write_feature_set
from ballast.data.statistics import write_statistics
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.storage import replace_folder
from ballast.text.lang import Lang


def filter_data(config: Config, source: Path, lang_folder: Path, destination: Path) -> str:
    """Returns a summary for the user."""
    features, lang = read_feature_set(source, stage=2), Lang.load(lang_folder)
    require_same(features.config.unperturbed(), config.features.unperturbed(), "features", source, stage=2)
    require_same(lang.config, config.tokens, "tokens", lang_folder, stage=3)
    model = AcousticModel(config.model, features.config.num_bins, len(lang.tokens))
    model.check_interface()

    targets = [lang.encode(example.text) for example in features.examples]
    unalignable = find_unalignable(features.examples, targets, model.output_lengths)
    dropped = {finding.utt for finding in unalignable}
    kept = [example for example in features.examples if example.id not in dropped]
    if not kept:
        raise InputError(
            f"no utterance of {source} can be aligned (the first {unalignable[0].detail}); "
            "lower model.options.subsampling, or choose larger units with tokens.kind."
        )
    findings = [
        Finding(utt, "bad_audio", "dropped", why) for utt, why in features.failed.items()
    ] + unalignable
    with replace_folder(destination) as draft:
        write_findings(draft / FINDINGS_FILE, findings)
        write_statistics(draft, kept, features.config.num_bins)
        write_feature_set(draft, FeatureSet(features.config, kept, failed={}))
    losses = f"{count_reasons(findings)}; see {destination / FINDINGS_FILE}" if findings else "none"
    return f"{destination}: kept {len(kept)} utterances ({hours(kept):.2f} h), dropped {losses}."
