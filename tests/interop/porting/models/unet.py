"""A U-Net for images of any size, whose skip connections a hook collects."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import init
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.utils import _pair


class Convolutions(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(
            nn.Conv2d(inputs, outputs, _pair(3), padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Dropout2d(0.1),
            nn.ReflectionPad2d(1),
            nn.Conv2d(outputs, outputs, 3),
            nn.InstanceNorm2d(outputs, affine=True),
        )


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            Convolutions(3, 4), nn.MaxPool2d(2), Convolutions(4, 8), nn.AvgPool2d(2), Convolutions(8, 8)
        )
        self.up = nn.ModuleList([nn.ConvTranspose2d(8, 8, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")])
        self.merge = nn.ModuleList([Convolutions(16, 4), Convolutions(8, 2)])
        self.skips = []
        for name, child in self.down._modules.items():
            if name in ("0", "2"):
                child.register_forward_hook(self.remember)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, _BatchNorm):
                module.reset_parameters()
                init.trunc_normal_(module.weight, 1, 0.2, 0.8, 1.2)

    def remember(self, module, args, output):
        self.skips.append(output)

    def forward(self, x):
        x = self.down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x, skip = up(x), self.skips.pop()
            if torch.onnx.is_in_onnx_export() or x.shape[2:] != skip.shape[2:]:
                x = F.interpolate(x, size=skip.shape[2:])
            x = merge(torch.cat([skip, x], dim=1))
        return torch.sigmoid(x)


def run(model):
    masks = model(torch.linspace(0, 40, 2 * 3 * 13 * 18).sin().reshape(2, 3, 13, 18))
    return [masks, nn.BCELoss()(masks, torch.ones_like(masks))]
