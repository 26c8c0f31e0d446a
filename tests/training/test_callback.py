import peft
import pytest
import torch
from tiny import tiny_model, tiny_tokenizer
from transformers import Trainer, TrainerCallback, TrainingArguments, WhisperFeatureExtractor, WhisperProcessor

from lm_eval_causal import CausalCallback, CausalError, Scorer
from lm_eval_causal.analysis.loading import load_runs

QUESTIONS = ["Why?", "How so?", "And then?"]
OPTIONS = {"max_new_tokens": 5, "gen_kwargs": {"do_sample": True}}


def trainer_for(kind, folder, **arguments):
    """Each with dropout, so that a stray random number or a wrong mode changes the losses."""
    torch.manual_seed(0)
    model = tiny_model("t5" if kind == "encoder-decoder" else "gpt2")
    if kind == "peft":
        model = peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.2, fan_in_fan_out=True)
        )
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(4, 260, (6, 8)).tolist()]
    settings = TrainingArguments(
        str(folder),
        num_train_epochs=2,
        per_device_train_batch_size=2,
        learning_rate=1e-2,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        **arguments,
    )
    return Trainer(model, settings, train_dataset=rows, processing_class=tiny_tokenizer())


def losses(trainer):
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize(
    ("kind", "every", "steps"),
    [("decoder-only", None, [0, 3, 6]), ("encoder-decoder", 4, [0, 4, 6]), ("peft", 2, [0, 2, 4, 6])],
)
def test_it_follows_training_and_leaves_it_untouched(kind, every, steps, tmp_path):
    class Logger(TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "causal/qaci" in logs:
                logged[state.global_step] = logs["causal/qaci"]

    logged, alone = {}, trainer_for(kind, tmp_path / "alone")
    alone.train()
    watched = trainer_for(kind, tmp_path / "watched")
    watched.add_callback(CausalCallback(watched, QUESTIONS, every_n_steps=every, **OPTIONS))
    watched.add_callback(Logger())
    watched.train()

    assert losses(watched) == losses(alone)
    assert len(losses(alone)) == 6
    assert logged == {run.training.step: run.metrics["qaci"] for run in load_runs([tmp_path])}
    assert list(logged) == steps
    final = Scorer(alone.model, tiny_tokenizer()).score(QUESTIONS, **OPTIONS)
    scores = [record.qaci for record in final if record.answer_tokens]  # a sampled answer may be empty
    assert logged[6] == pytest.approx(sum(scores) / len(scores), abs=1e-3)
    assert logged[6] != pytest.approx(logged[0])


def test_an_earlier_trainings_runs_are_kept_unless_told(tmp_path):
    def train(**options):
        trainer = trainer_for("decoder-only", tmp_path)
        trainer.add_callback(CausalCallback(trainer, QUESTIONS, ["So."] * 3, **options))
        trainer.train()

    train()
    with pytest.raises(CausalError, match="overwrite=True"):
        train()
    train(overwrite=True, every_n_steps=5)
    assert sorted(run.training.step for run in load_runs([tmp_path])) == [0, 5, 6]


def test_training_goes_on_after_the_trainer_lowers_its_batch_size(tmp_path):
    class RunsOutOfMemoryOnce(TrainerCallback):
        failed = False

        def on_step_begin(self, *_, **__):
            if not self.failed:
                self.failed = True
                raise RuntimeError("CUDA out of memory.")

    trainer = trainer_for("decoder-only", tmp_path)
    trainer.args.auto_find_batch_size = True
    trainer.add_callback(CausalCallback(trainer, QUESTIONS, ["So."] * 3))
    trainer.add_callback(RunsOutOfMemoryOnce())
    trainer.train()
    assert sorted(run.training.step for run in load_runs([tmp_path])) == [0, 6, 12]
    with pytest.raises(CausalError, match="overwrite=True"):  # a second training is another matter
        trainer.train()


def test_a_processor_serves_as_the_tokenizer(tmp_path):
    tokenizer = tiny_tokenizer()
    template, tokenizer.chat_template = tokenizer.chat_template, None
    processor = WhisperProcessor(WhisperFeatureExtractor(), tokenizer)
    processor.chat_template = template
    trainer = trainer_for("decoder-only", tmp_path)
    trainer.processing_class = processor
    CausalCallback(trainer, QUESTIONS, ["So."] * 3, chat=True).on_train_begin(None, trainer.state, trainer.control)
    expected = Scorer(trainer.model, tiny_tokenizer()).score(QUESTIONS, ["So."] * 3, chat=True)
    assert [record.qaci for record in load_runs(tmp_path)[0].records] == pytest.approx([r.qaci for r in expected])


def test_a_trainer_in_bfloat16_keeps_the_fast_path(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # so that the trainer's setting of it is undone
    trainer = trainer_for("decoder-only", tmp_path, bf16=True)
    trainer.add_callback(CausalCallback(trainer, QUESTIONS, max_new_tokens=5))
    trainer.train()
    assert "forward" in vars(trainer.model)
    assert len(load_runs(tmp_path / "causal")) == 3
    assert "plain path" not in caplog.text


def test_tensor_parallelism_is_refused(tmp_path):
    trainer = trainer_for("decoder-only", tmp_path)
    trainer.model._tp_size = 2
    with pytest.raises(CausalError, match="whole model in one process"):
        CausalCallback(trainer, QUESTIONS)
