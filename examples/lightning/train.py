"""Fits a line with Lightning, on as many nodes and processes as the job has.

drawbar run train.py --nodes 2 --requirements requirements.txt
"""

import argparse
import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        x, y = batch
        loss = torch.nn.functional.mse_loss(self.layer(x), y)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.lr)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.2)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    x = torch.linspace(-1, 1, 256).unsqueeze(1)
    batches = DataLoader(TensorDataset(x, 3 * x + 1), batch_size=16, shuffle=True)
    # Lightning must be told the size that torchrun has started.
    devices = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    trainer = lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        strategy="ddp",
        devices=devices,
        num_nodes=int(os.environ.get("WORLD_SIZE", 1)) // devices,
        max_epochs=args.epochs,
        logger=False,
        enable_checkpointing=False,
    )
    model = Line(args.lr)
    trainer.fit(model, batches)
    slope = model.layer.weight.item()
    print(f"rank {trainer.global_rank} of {trainer.world_size}: slope {slope:.2f}")


if __name__ == "__main__":
    main()
