"""Several processes on a CPU, as torchrun starts them."""

import atexit
import os

import torch


def share_work_between_cpu_processes(device: str) -> None:
    """Under torchrun on a CPU, each process would do all the work unless accelerate is told to use the CPU."""
    several_processes = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if several_processes and (device == "cpu" or not torch.accelerator.is_available()):
        os.environ.setdefault("ACCELERATE_USE_CPU", "true")
        if not torch.distributed.is_initialized():  # a group that the caller opened is the caller's to close
            atexit.register(_close_process_group)


def _close_process_group() -> None:
    """End gloo's threads, which the harness leaves running.

    One that frees a tensor while Python shuts down aborts its process. torchrun then stops the first process too,
    before that has saved the results.
    """
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
