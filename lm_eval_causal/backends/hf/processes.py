"""Sets up and shuts down data-parallel evaluation on a CPU under torchrun."""

import atexit
import os

import torch


def share_work_between_cpu_processes(device: str) -> None:
    """Under torchrun on a CPU, tell accelerate to use the CPU. Otherwise every process would evaluate all documents."""
    several_processes = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if several_processes and (device == "cpu" or not torch.accelerator.is_available()):
        os.environ.setdefault("ACCELERATE_USE_CPU", "true")
        if not torch.distributed.is_initialized():  # a group that the caller opened is the caller's to close
            atexit.register(_close_process_group)


def _close_process_group() -> None:
    """Close the torch.distributed process group, to end the gloo threads that the harness leaves running.

    One that frees a tensor while Python shuts down aborts its process. torchrun then stops the first process too,
    before that has saved the results.
    """
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
