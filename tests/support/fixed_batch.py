"""Inside a framework's Python: the batch of `gradients.write_batch`, in the shapes that losses ask for."""

import functools
import json

import torch
import transformers

pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)


class FixedBatch:
    def __init__(self, path):
        stored = torch.load(path)
        self.rows, self.cases = stored["rows"], stored["cases"]
        self.model = transformers.AutoModelForCausalLM.from_pretrained(stored["model"], dtype=torch.float32).eval()
        self.ids = [torch.tensor(row["prompt"] + row["response"]) for row in self.rows]
        self.sizes = [len(row["response"]) for row in self.rows]
        self.tokens = sum(self.sizes)

    def logits(self):
        return [row[: len(ids)] for row, ids in zip(self.model(pad(self.ids)).logits, self.ids, strict=True)]

    def student(self):
        """For each sample, entry i is the log-probability of token i, and entry 0 is 0."""
        return [
            torch.nn.functional.pad(logits[:-1].log_softmax(-1).gather(-1, ids[1:, None])[:, 0], (1, 0))
            for logits, ids in zip(self.logits(), self.ids, strict=True)
        ]

    def whole(self, key=None):
        """`sampler` or `teacher` in the shape of `student`, 0 over the prompt. With no key, the response mask."""
        return [
            torch.cat([torch.zeros(len(row["prompt"])), row[key] if key else torch.ones(len(row["response"]))])
            for row in self.rows
        ]

    def error(self, loss, case):
        self.model.load_state_dict(case["weights"])
        self.model.zero_grad()
        loss().backward()
        found = torch.cat([each.grad.flatten() for each in self.model.parameters()])
        return float((found - case["gradient"]).norm() / case["gradient"].norm())

    def report(self, losses):
        """`losses` are functions that give the batch's loss, by the name of their variant."""
        errors = {name: [self.error(loss, case) for case in self.cases.values()] for name, loss in losses.items()}
        print(json.dumps({"errors": errors}))
