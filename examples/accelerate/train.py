"""Fits a line with accelerate. It runs as it is, or through `accelerate launch` in launch.sh.

drawbar run train.py --processes 2 --requirements requirements.txt
drawbar run launch.sh --processes 2 --requirements requirements.txt
"""

import argparse

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.2)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    accelerator = Accelerator()
    x = torch.linspace(-1, 1, 256).unsqueeze(1)
    batches = DataLoader(TensorDataset(x, 3 * x + 1), batch_size=16, shuffle=True)
    line = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(line.parameters(), lr=args.lr)
    model, optimizer, batches = accelerator.prepare(line, optimizer, batches)
    for epoch in range(args.epochs):
        for inputs, targets in batches:
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        accelerator.print(f"epoch {epoch}: loss {loss.item():.6f}")
    rank, size = accelerator.process_index, accelerator.num_processes
    print(f"rank {rank} of {size}: slope {line.weight.item():.2f}\n", end="")  # as one write
    accelerator.wait_for_everyone()  # or gloo can deadlock as it shuts down
    accelerator.end_training()


if __name__ == "__main__":
    main()
