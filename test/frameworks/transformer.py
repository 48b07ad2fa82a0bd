"""A small transformer, and the losses of training it in one process."""

import torch
from torch import nn
from torch.nn import functional

WORDS, WIDTH, HEAD_WIDTH, LAYERS, BATCH, LENGTH, STEPS = 64, 128, 16, 4, 16, 32, 8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        normed = self.norms[0](x)
        query, key, value = (
            part(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norms[1](x))))


def build(device):
    torch.manual_seed(0)
    blocks = [Block() for _ in range(LAYERS)]
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).to(device)


def batch(step, device):
    """Words and their labels."""
    generator = torch.Generator().manual_seed(step)
    words = torch.randint(WORDS, (BATCH, LENGTH), generator=generator).to(device)
    return words, (3 * words + 1) % WORDS


def loss_of(scores, labels):
    return functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def train(model, device, step):
    """`step` computes a batch's gradients and returns its loss. SGD shows a wrongly scaled one."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, foreach=False)
    losses = []
    for number in range(STEPS):
        optimizer.zero_grad()
        losses.append(step(*batch(number, device)).item())
        optimizer.step()
    return losses


def learn(model, words, labels):
    loss = loss_of(model(words), labels)
    loss.backward()
    return loss.detach()
