"""An import hook that registers our models, tasks and aggregators with lm-eval 0.4.13, which has no plug-in system.

A `.pth` file calls `install` when Python starts. It imports nothing, and acts only once the harness is imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OFF_SWITCH = "LM_EVAL_CAUSAL_NO_HOOK"
_SERIES = "0.4."  # our patches support this release series of the harness, from _FIRST_PATCH_RELEASE on
_FIRST_PATCH_RELEASE = 13
_REMEDY = "Install 'lm_eval>=0.4.13,<0.5' to use it."
_ACTIONS = {  # a module of the harness -> the function of `patches` to call once it has loaded
    "lm_eval.models": "patch_models",
    "lm_eval.api.metrics": "patch_metrics",
    "lm_eval.config.evaluate_config": "patch_evaluator_config",
    "lm_eval.evaluator": "patch_evaluator",
    "lm_eval.loggers.evaluation_tracker": "patch_tracker",
    "lm_eval.tasks.manager": "patch_task_manager",
    "lm_eval.utils": "patch_utils",
}


def _is_supported(version: str) -> bool:
    """Whether our patches support this lm-eval version. A pre-release such as 0.4.13.dev0 counts as 0.4.13."""
    import re

    patch_release = re.match(re.escape(_SERIES) + r"(\d+)", version)
    return patch_release is not None and int(patch_release[1]) >= _FIRST_PATCH_RELEASE


class _Finder:
    """An import hook that lets the usual finders locate a harness module, and patches it after it loads."""

    is_active = True

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if not self.is_active or name not in _ACTIONS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: "ModuleType") -> None:
                execute(module)
                if self.is_active and module.__name__ == name:  # a loader may serve several modules
                    self._patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec

    def _patch(self, module: "ModuleType") -> None:
        try:
            from importlib.metadata import version

            installed = getattr(sys.modules["lm_eval"], "__version__", None) or version("lm_eval")
            if not _is_supported(installed):
                self._stand_down(f"it does not support lm_eval {installed}")
                return
            from lm_eval_causal.harness import patches

            getattr(patches, _ACTIONS[module.__name__])(module)
        except Exception as error:  # the harness must keep working without us
            self._stand_down(f"it cannot patch {module.__name__} ({error!r})")

    def _stand_down(self, reason: str) -> None:
        self.is_active = False
        print(f"lm-eval-causal is switched off, because {reason}. {_REMEDY}", file=sys.stderr)


def install() -> None:
    """Install the import hook that patches the harness, unless it is disabled or already installed."""
    is_off = os.environ.get(OFF_SWITCH, "0") not in ("", "0")
    if not is_off and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
