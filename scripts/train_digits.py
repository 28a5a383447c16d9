"""Trains the classifier of `fatwood.demo` with torch, through `fatwood.torch.wrap`.

The data is scikit-learn's copy of the test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0). A random fifth is held out, so the same people wrote the
training digits and the held-out ones.
"""

import argparse
from pathlib import Path

import torch
from sklearn.datasets import load_digits

import fatwood as fw
from fatwood.demo import DigitClassifier

CREDIT = {
    "data": "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository)",
    "data_license": "CC BY 4.0",
}
BATCH = 64


def train(model: DigitClassifier, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> None:
    wrapped = fw.torch.wrap(model)
    optimizer = torch.optim.AdamW(wrapped.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=epochs * -(-len(images) // BATCH))
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            logits = wrapped(images[batch])
            torch.nn.functional.cross_entropy(logits, labels[batch].long(), label_smoothing=0.05).backward()
            optimizer.step()
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the classifier of fatwood.demo.")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "python/fatwood/demo", metavar="FOLDER")
    arguments = parser.parse_args()

    arguments.out.mkdir(parents=True, exist_ok=True)
    fw.manual_seed(0)
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.from_numpy(digits.images).byte(), torch.from_numpy(digits.target).byte()
    held_out, rest = torch.randperm(len(images)).tensor_split([len(images) // 5])

    model = DigitClassifier()
    train(model, images[rest], labels[rest], arguments.epochs)
    right = model.eval()(images[held_out].numpy()).argmax(1) == labels[held_out].numpy()
    print(f"Right on {right.sum()} of {len(right)} held-out digits.")

    model.save(arguments.out / "classifier.bpk", metadata=CREDIT, overwrite=True)
    samples = {"images": images[held_out], "labels": labels[held_out]}
    fw.save(samples, arguments.out / "samples.bpk", metadata=CREDIT, overwrite=True)


if __name__ == "__main__":
    main()
