"""Basecalling: greedy decoding of whole nanopore reads, in place of the chunks that were trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ballast.decode.decoders.base import GREEDY, Decoder, Job, Request
from ballast.decode.plan import DecodePlan
from ballast.errors import InputError
from ballast.nanopore.read_list import SIMULATED_FILE, has_reads
from ballast.nanopore.scoring import call_part, join_calls, read_call_scores
from ballast.text.lang import Lang
from ballast.text.scoring import Scores


class Basecall(Decoder):
    """Takes over any data directory that lists its reads, and writes their calls as FASTQ."""

    method = GREEDY

    def takes_over(self, method: str, request: Request) -> bool:
        if request.data is None or not has_reads(request.data):
            return False
        if method != self.method:
            raise InputError(
                f"the reads of {request.data} cannot be called with a {method}; set graph.enabled=false."
            )
        return True

    def plan(self, plan: DecodePlan, request: Request) -> DecodePlan:
        return replace(plan, simulated=bool(request.data and (request.data / SIMULATED_FILE).exists()))

    def write_reference(self, folder: Path, data: Path, lang: Lang) -> None:
        """Writes nothing, since each read's file holds its reference."""

    def decode_part(self, job: Job) -> None:
        from ballast.nanopore.basecalling import ReadCaller

        caller = ReadCaller(job.model, job.device)
        call_part(caller, job.data, job.part, job.number, job.count, job.plan.simulated)

    def score(self, folder: Path, data: Path, plan: DecodePlan, parts: Sequence[Path]) -> Scores:
        return join_calls(folder, parts, plan.simulated)

    def read_scores(self, folder: Path, plan: DecodePlan) -> Scores:
        return read_call_scores(folder, plan.simulated)
