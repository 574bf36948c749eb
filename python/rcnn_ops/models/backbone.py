"""timm networks, with their batch norm folded away, as one map or a feature pyramid."""

import contextlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from rcnn_ops.errors import InputError
from rcnn_ops.models import ink_network  # noqa: F401 (it registers itself with timm)
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.weights_file import LoadReport

Pretrained = bool | str | Path
"""Whether to fetch the backbone's weights from the hub, or a file that holds them."""


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """Puts any error in one line: the hub, the file formats and timm each have their own."""
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{what}: {textwrap.shorten(cause, 400)}") from error


def create_network(name: str, pretrained: Pretrained, **options: Any) -> Any:
    # Only built-in names: timm would fetch the definition of an "hf-hub:" one.
    if not timm.is_model(name):
        raise InputError(f"backbone is {name!r}, expected a timm model such as 'resnet18.tv_in1k'")
    report, is_file = LoadReport(), not isinstance(pretrained, bool)
    if is_file:
        if not Path(str(pretrained)).is_file():
            raise InputError(f"the backbone's weights {pretrained} are not a file")
        options["pretrained_cfg_overlay"] = {"file": str(pretrained)}
    with (
        refusing(f"cannot load the backbone {name}"),
        report.watching() if is_file else contextlib.nullcontext(),
    ):
        network = timm.create_model(name, pretrained=bool(pretrained), **options)
    if misfit := report.misfit(network):
        raise InputError(
            f"the weights {pretrained} do not fit the backbone {name}: {misfit}. "
            "Expected that timm model's own weights, not another's or a whole detector's"
        )
    return network


def outline_of(name: str, **options: Any) -> Any:
    """The network that gives the maps, for a look at its structure: its weights may be unusable."""
    with contextlib.suppress(InputError), torch.device("meta"):
        return create_network(name, False, features_only=True, **options)
    with torch.random.fork_rng(devices=[]):  # some need real tensors to be built
        return create_network(name, False, features_only=True, **options)


def gives_channels_last(network: Any) -> bool:
    return getattr(network, "output_fmt", "NCHW") == "NHWC"


def channels_first(network: Any, maps: list[Tensor]) -> list[Tensor]:
    """The network's maps as `[B, C, H, W]`."""
    return [x.permute(0, 3, 1, 2) for x in maps] if gives_channels_last(network) else maps


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        has_norm = any(isinstance(one, nn.BatchNorm2d) for one in module.modules())
        return isinstance(module, nn.BatchNorm2d) or not (has_norm or any(module.children()))


def fold(convolution: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that does the work of both."""
    statistics = norm.running_mean, norm.running_var, norm.eps
    return fuse_conv_bn_weights(
        convolution.weight, convolution.bias, *statistics, norm.weight, norm.bias
    )


def fold_batch_norms(network: nn.Module) -> dict[str, str]:
    """Folds each norm that alone reads a convolution. Returns the norms' names by convolution."""
    modules: dict[Any, Any] = dict(network.named_modules())
    if not any(isinstance(module, nn.BatchNorm2d) for module in modules.values()):
        return {}
    try:
        nodes = _LayerTracer().trace(network).nodes
    except Exception:  # its code depends on the input's size; the norms stay, frozen
        return {}
    pairs = {}
    for node in nodes:
        if node.op != "call_module" or not isinstance(modules[node.target], nn.BatchNorm2d):
            continue
        source, norm = node.all_input_nodes[0], modules[node.target]
        convolution = modules[source.target] if source.op == "call_module" else None
        if isinstance(convolution, nn.Conv2d) and len(source.users) == 1:
            convolution.weight, convolution.bias = map(nn.Parameter, fold(convolution, norm))
            network.set_submodule(str(node.target), getattr(norm, "act", nn.Identity()))
            pairs[str(source.target)] = str(node.target)
    return pairs


def freeze_early_layers(network: Any, stages: list[dict[str, Any]]) -> None:
    """Those up to stride 4 learn little, and cost a third of the backward pass."""
    early = [stage["module"].replace(".", "_") + "_" for stage in stages if stage["reduction"] <= 4]
    modules = list(network.named_modules())
    inside = [
        i
        for i, (name, _) in enumerate(modules)
        if (name.replace(".", "_") + "_").startswith(tuple(early))
    ]
    for _, module in modules[: max(inside, default=-1) + 1]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad = False


class Backbone(nn.Module):
    """Maps at `config.strides`, each `channels` wide. Several make a pyramid."""

    def __init__(self, config: DetectorConfig, pretrained: Pretrained) -> None:
        super().__init__()
        stages = outline_of(config.backbone).feature_info.info
        indices = {stage["reduction"]: i for i, stage in enumerate(stages)}
        strides = config.strides[:1] if config.image_pyramid else config.strides
        if not set(strides) <= set(indices):
            raise InputError(f"{config.backbone} has maps of strides {[*indices]}, not {strides}")
        wanted = [indices[stride] for stride in strides]
        self.halvings = len(config.strides) - len(strides)
        self.body = create_network(
            config.backbone, pretrained, features_only=True, out_indices=wanted
        )
        self.folded_norms = fold_batch_norms(self.body) if config.frozen_norm else {}
        if config.frozen_norm:
            freeze_early_layers(self.body, stages)

        widths = self.body.feature_info.channels()
        self.channels = config.channels if config.has_feature_pyramid else widths[0]
        self.lateral, self.smooth = nn.ModuleList(), nn.ModuleList()
        for width in widths if config.has_feature_pyramid else []:
            self.lateral.append(nn.Conv2d(width, self.channels, 1))
            self.smooth.append(nn.Conv2d(self.channels, self.channels, 3, padding=1))
        for layer in (*self.lateral, *self.smooth):
            nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)

    def forward(self, batch: Tensor) -> list[Tensor]:
        maps = channels_first(self.body, self.body(batch))
        for _ in range(self.halvings):
            batch = functional.avg_pool2d(batch, 2)
            maps += channels_first(self.body, self.body(batch))
        if not self.lateral:
            return maps
        maps = [lateral(x) for lateral, x in zip(self.lateral, maps, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] += functional.interpolate(maps[level + 1], maps[level].shape[-2:])
        return [smooth(x) for smooth, x in zip(self.smooth, maps, strict=True)]
