"""`python -m m3h_local` is `m3h`, and `deepspeed --module m3h_local train ...` trains under ZeRO-2."""

from m3h_local.cli import main

main()
