"""Train under DeepSpeed ZeRO-2, on every visible GPU:

    deepspeed scripts/train.py --task anxiety --train train.csv --out runs/anxiety

or on two CPU ranks:

    DS_ACCELERATOR=cpu deepspeed --num_accelerators 2 scripts/train.py --task anxiety ...

The flags are those of `m3h train`, and ZeRO is configured by configs/ds_zero2.json.
"""

import sys

from m3h_local.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
