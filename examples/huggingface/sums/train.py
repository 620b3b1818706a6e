"""Trains with the Hugging Face Trainer, and goes on from a checkpoint after a restart.

drawbar run -m sums.train --nodes 2 --requirements requirements.txt -- --lr 0.01
"""

import argparse
import os
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments, set_seed

from .data import examples
from .model import new_model


def last_checkpoint(folder):
    """The newest that is whole. The Trainer writes its state last."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json")]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--output", type=Path, default=Path(".drawbar/models"))
    args = parser.parse_args()

    # Each job has a folder of its own, so that a rerun does not resume from the first job.
    folder = args.output / os.environ.get("DRAWBAR_JOB_NAME", "sums")
    set_seed(0)
    settings = TrainingArguments(
        output_dir=str(folder),
        learning_rate=args.lr,
        max_steps=args.steps,
        per_device_train_batch_size=25,
        logging_steps=0.05,
        save_steps=0.1,
        save_total_limit=2,
        dataloader_pin_memory=torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
    )
    trainer = Trainer(model=new_model(), args=settings, train_dataset=examples())
    checkpoint = last_checkpoint(folder)
    if checkpoint and os.environ.get("DRAWBAR_ATTEMPT", "0") == "0":
        raise SystemExit(f"{folder} holds an earlier run; delete it, or choose another --name")
    start = checkpoint.name if checkpoint else "the start"
    print(f"rank {settings.process_index} of {settings.world_size}: lr {args.lr}, from {start}")
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model(str(folder / "final"))
    # Without this, gloo can deadlock as it shuts down just after an operation.
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
