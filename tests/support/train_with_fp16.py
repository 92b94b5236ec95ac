"""`m3h train` on a CPU that claims to support fp16, as a V100 does."""

import sys

from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

from m3h_local.cli import main

CPU_Accelerator.is_fp16_supported = lambda _: True
main(["train", *sys.argv[1:]])
