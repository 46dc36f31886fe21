"""The type in which training multiplies: bfloat16 where the hardware has it, as it is faster."""

import torch

_NATIVE = torch.cuda.is_available() or torch.ops.mkldnn._is_mkldnn_bf16_supported()
FAST_FLOAT = torch.bfloat16 if _NATIVE else torch.float32
