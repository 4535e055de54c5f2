"""A new algorithm: SCAFFOLD's correction from moving averages, which smooth the noise of batches and link."""

import torch

from airfed import extend


class Smoothed(extend.FedAvg):
    rate: float = 0.2

    def broadcast(self, model, round_):
        return torch.cat([model, round_.state.setdefault("mean", torch.zeros_like(model))])

    def train(self, received, cohort, round_):
        start, mean = received.chunk(2, dim=1)
        own = cohort.table("averages").read(cohort.devices, default=torch.zeros_like(start[0]))
        _, gradients = cohort.train_with_gradients(start, offset=mean - own)
        cohort.table("averages").write(cohort.devices, own.lerp(gradients, self.rate))
        return gradients

    def update(self, delivery, cohort, round_):
        round_.state["mean"] = round_.state["mean"].lerp(delivery.update, self.rate)
        return -cohort.learning_rate * cohort.effective_steps.mean() * delivery.update
