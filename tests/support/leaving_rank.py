"""`m3h` under the launcher, where each rank says at exit whether the group of its last gather ended."""

import atexit
import sys
import weakref

import torch.distributed

from m3h_local.cli import main

all_gather_object, last = torch.distributed.all_gather_object, {}


def watched(values, value, group=None):
    last["group"] = weakref.ref(group or torch.distributed.group.WORLD)
    all_gather_object(values, value, group)


@atexit.register  # Registered first, so run last.
def report():
    ended = last["group"]() is None
    sys.stderr.write(f"The group of the last gather {'ended' if ended else 'lives'}.\n")


torch.distributed.all_gather_object = watched
main(sys.argv[1:])
