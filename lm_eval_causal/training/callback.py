"""A `transformers` Trainer callback that follows the metrics through training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from transformers import TrainerCallback

from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.generation import check_settings
from lm_eval_causal.backends.hf.memory import is_sharded
from lm_eval_causal.backends.hf.modes import random_state_kept
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.core.settings import SettingKeywords, Settings
from lm_eval_causal.data.lists import rows_from_lists
from lm_eval_causal.metrics.reference.keys import OVERLAP_KEYS
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.pipeline import run_job
from lm_eval_causal.scoring.results import with_analyses
from lm_eval_causal.scoring.rows import job_from_rows
from lm_eval_causal.store.folders import ROW_FILES, SUMMARY_FILE


class CausalCallback(TrainerCallback):
    """Scores fixed questions before training, after each epoch, and at the end.

        trainer.add_callback(CausalCallback(trainer, questions))

    The means go to the trainer's loggers as `causal/<key>`, and each run is stored in `output_dir/step-<n>`.

    Args:
        trainer: The `Trainer` whose model is scored.
        questions: The questions.
        answers: An answer to each. Without them, the model generates new ones each time.
        every_n_steps: Score this often, instead of after each epoch.
        output_dir: Where the runs go. By default, `causal` in the trainer's own folder.
        overwrite: Whether to replace the runs of an earlier training there.
        tokenizer: By default, the trainer's `processing_class`.
        contexts: As in `Scorer.score`.
        references: As in `Scorer.score`.
        token_budget: The most tokens in one batch. Lower it to save memory.
        **settings: Those of `Scorer.score`, such as `pool_size` or `template`.
    """

    def __init__(
        self,
        trainer: Any,
        questions: Iterable[str],
        answers: Iterable[str] | None = None,
        *,
        every_n_steps: int | None = None,
        output_dir: str | Path | None = None,
        overwrite: bool = False,
        tokenizer: Any = None,
        contexts: Iterable[str | Iterable[str] | None] | None = None,
        references: Iterable[str | Iterable[str] | None] | None = None,
        token_budget: int | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        rows = rows_from_lists(questions, answers, contexts, references)
        if not rows:
            raise InputError("CausalCallback has no questions to score. Give it at least one.")
        if every_n_steps is not None:
            require_count("every_n_steps", every_n_steps)
        if _is_split_between_processes(trainer):  # only rank 0 scores, and would hang on the other ranks
            raise InputError("CausalCallback needs the whole model in one process. Run `sweep` on the checkpoints.")
        self._tokenizer = trainer.processing_class if tokenizer is None else tokenizer
        if self._tokenizer is None:
            raise InputError(
                "CausalCallback needs a tokenizer. Pass tokenizer=, or give the Trainer processing_class=."
            )
        chosen = Settings.from_keywords(settings)
        check_settings(chosen.decoding)

        self._trainer = trainer
        self._every_n_steps = every_n_steps
        self._token_budget = token_budget
        self._overwrite = overwrite
        self._folder = Path(output_dir or Path(trainer.args.output_dir, "causal"))
        has_chat_template = self._current_model().codec().chat.exists
        self._job = job_from_rows(rows, "the questions given to CausalCallback", chosen, has_chat_template)
        self._last_step: int | None = None
        self._training = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # auto_find_batch_size restarts training when memory runs out. Then overwrite the first attempt's results.
        restarted = self._training
        self._training = True
        self._last_step = None
        if state.global_step:  # resuming from a checkpoint: the earlier steps are this training's own
            return
        if state.is_world_process_zero and (earlier := sorted(self._folder.glob(f"step-*/{SUMMARY_FILE}"))):
            if not (self._overwrite or restarted):
                self._training = False
                raise InputError(
                    f"{self._folder} holds an earlier training's runs. Pass output_dir=, or overwrite=True."
                )
            for summary in earlier:
                summary.unlink()
                summary.with_name(ROW_FILES["causal"]).unlink(missing_ok=True)
        self._score(state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_last = state.global_step >= state.max_steps
        if self._every_n_steps and (is_last or state.global_step % self._every_n_steps == 0):
            self._score(state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._every_n_steps or control.should_training_stop:
            self._score(state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False

    def _score(self, state: Any, control: Any) -> None:
        if not state.is_world_process_zero or state.global_step == self._last_step:
            return
        self._last_step = state.global_step
        arguments = self._trainer.args
        with random_state_kept():
            run = run_job(self._job, self._current_model(), progress=not arguments.disable_tqdm)
        name = arguments.run_name or Path(arguments.output_dir).resolve().name
        run = replace(run, training=TrainingPoint(name, state.global_step, state.epoch or 0.0))
        with_analyses(run, self._job).save(self._folder / f"step-{state.global_step}")

        means = {key: run.metrics.get(key) for key in (*SCALAR_KEYS, *OVERLAP_KEYS)}
        should_log = control.should_log  # logging clears this flag, which would lose the trainer's own log line
        self._trainer.log({f"causal/{key}": value for key, value in means.items() if value is not None})
        control.should_log = should_log

    def _current_model(self) -> LanguageModel:
        backend = TransformersBackend(self._trainer.model, self._tokenizer, self._token_budget)
        return LanguageModel(backend, self._tokenizer)


def _is_split_between_processes(trainer: Any) -> bool:
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    if getattr(parallelism, "non_data_parallel_size", 1) > 1:
        return True
    return trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or is_sharded(trainer.model)
