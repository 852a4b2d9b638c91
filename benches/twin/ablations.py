"""The MoEs with every ablation setting, position by position, for check.py. The peer that is timed is moe.py."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import moe
import torch
import torch.nn.functional as F
from layers import Weights, attention, rms_norm, rope_table
from torch import Tensor


@dataclass(frozen=True)
class Config(moe.Config):
    visits: int = 2
    visit_scales: Sequence[float] = ()
    learn_visit_scales: bool = False
    share_attention: bool = True
    share_experts: bool = True
    latent_group: int = 2
    latent_delay: int = 0
    latent_visits: Sequence[int] = (1,)
    latent_encoder: str = "mean"

    def passes(self) -> range:
        return range(1, 1 + (1 if self.arch == "moe-base" else self.visits))

    def latent(self, visit: int) -> bool:
        return self.arch == "latent-loop" and visit in self.latent_visits

    def prefixes(self, layer: int, visit: int) -> tuple[str, str]:
        """Of a layer's attention and experts. Visit 0 is outside the core."""
        plain = ([v for v in self.passes() if not self.latent(v)] or self.passes())[-1]
        own = "" if visit in (0, plain) else "latent_" if self.arch == "latent-loop" else f"visit{visit}_"
        return (
            f"layers.{layer}.{own * (not self.share_attention)}attn.",
            f"layers.{layer}.{own * (not self.share_experts)}moe.",
        )


def applies(settings: dict[str, Any]) -> bool:
    """Whether these settings go beyond moe.py."""
    plain = {f.name for f in dataclasses.fields(moe.Config)}
    defaults = dataclasses.asdict(Config(share_attention=settings["arch"] != "latent-loop"))
    given = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if k in defaults}
    return any(value != defaults[key] for key, value in given.items() if key not in plain)


def part(w: Weights, prefix: str) -> Weights:
    return {k.removeprefix(prefix): v for k, v in w.items() if k.startswith(prefix)}


def init(c: Config) -> Weights:
    w = moe.init(dataclasses.replace(c, arch="moe-base"))
    for visit in c.passes():
        for layer in c.core():
            for plain, own in zip(c.prefixes(layer, 0), c.prefixes(layer, visit)):
                w |= {own + name: tensor for name, tensor in part(w, plain).items()}
    if c.arch == "latent-loop":
        w["decoder_delta"] = torch.zeros(c.latent_group, c.d_model)
    if c.latent_encoder == "conv":
        w["encoder"] = torch.full((c.latent_group, c.d_model), 1 / c.latent_group)
    if c.learn_visit_scales:
        w["visit_scales"] = torch.tensor(c.visit_scales or [1.0] * c.visits)
    return w


class Model(moe.Model):
    c: Config

    def run(self, w: Weights, h: Tensor, layers: range, visit: int, loads: list[Tensor]) -> Tensor:
        c = self.c
        scale = w.get("visit_scales", c.visit_scales or [1.0] * c.visits)[visit - 1] if visit else 1.0
        step = c.latent_group if c.latent(visit) else 1
        rope = rope_table(torch.arange(h.shape[1]) * step + step - 1, c.head_dim)
        for layer in layers:
            attn, experts = (part(w, prefix) for prefix in c.prefixes(layer, visit))
            widths = [n * c.head_dim for n in (c.attn_heads, c.kv_heads, c.kv_heads)]
            q, k, v = F.linear(rms_norm(h, attn["norm"]), attn["qkv"]).split(widths, -1)
            h = h + scale * F.linear(attention(q, k, v, attn["q_norm"], attn["k_norm"], rope), attn["out"])
            routed, load = moe.experts(c, experts, rms_norm(h, attn["moe_norm"]).flatten(0, 1))
            h = h + scale * routed.view_as(h)
            loads.append(load)
        return h

    def run_on_latents(self, w: Weights, h: Tensor, visit: int, loads: list[Tensor]) -> Tensor:
        size = self.c.latent_group
        groups = h.shape[1] // size
        if not groups:
            return h
        z = (h[:, : groups * size].unflatten(1, (groups, size)) * w.get("encoder", 1 / size)).sum(2)
        increment = self.run(w, z, self.c.core(), visit, loads) - z
        positions = list(h.unbind(1))
        for group in range(groups):
            first = (group + 1) * size - 1 + self.c.latent_delay
            for place, position in enumerate(range(first, min(first + size, len(positions)))):
                positions[position] = positions[position] + (1 + w["decoder_delta"][place]) * increment[:, group]
        return torch.stack(positions, 1)

    def hidden(self, w: Weights, tokens: Tensor) -> tuple[Tensor, Tensor]:
        c, core = self.c, self.c.core()
        loads: list[Tensor] = []
        h = self.run(w, F.embedding(tokens, w["embed"]), range(core.start), 0, loads)
        for visit in c.passes():
            h = self.run_on_latents(w, h, visit, loads) if c.latent(visit) else self.run(w, h, core, visit, loads)
        h = self.run(w, h, range(core.stop, c.layers), 0, loads)
        picks, probs = torch.stack(loads).mean(0)
        return h, c.experts * (picks * probs).sum()
