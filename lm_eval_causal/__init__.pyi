from lm_eval_causal.analysis.loading import load_runs as load_runs
from lm_eval_causal.core.errors import CausalError as CausalError
from lm_eval_causal.core.findings import Finding as Finding
from lm_eval_causal.core.records import Record as Record
from lm_eval_causal.evaluate_module import EVALUATE_MODULE as EVALUATE_MODULE
from lm_eval_causal.harness.task import CausalTask as CausalTask
from lm_eval_causal.scorer import Scorer as Scorer
from lm_eval_causal.store.runs import Run as Run
from lm_eval_causal.training.callback import CausalCallback as CausalCallback

__version__: str
