#!/usr/bin/env bash
# Takes AxiOM's held-out captions, drawn, through OCR, SmolVLM and a classifier: untuned, distilled and
# with stock `generate`. Repeating it resumes. Further flags, such as --config FILE, go to each m3h command.
#
#   benchmarks/drawn_chain.sh anxiety_train_gpt_new.csv anxiety_train.json general-memes/ out/
set -euo pipefail
table=$1 plain=$2 general=$3 out=$4
shift 4
flags=(--task anxiety --preset cpu "$@")

# Runs a command unless its output, the first argument, is there.
make_once() { [ -e "$1" ] || "${@:2}" --out "$1"; }
prepare() { make_once "$out/$1" m3h prepare "${@:2}" "${flags[@]}"; }

python -m benchmarks.drawn_captions --task anxiety --train "$table" --text-from "$plain" --out "$out/drawn"
make_once "$out/adapter" m3h distill "$out/drawn/training.jsonl" --sample 160 \
    --set distill.validation_rows=16 "${flags[@]}"
prepare untuned "$out/drawn/held-out.jsonl" --sample 100
prepare distilled "$out/drawn/held-out.jsonl" --sample 100 --set "reasoner.adapter=$out/adapter"
prepare general-untuned "$general"
prepare general-distilled "$general" --set "reasoner.adapter=$out/adapter"
python -m benchmarks.stock_reasoning "$out/untuned" --task anxiety --out "$out/stock.jsonl"
# With --validation, the linear head is not refitted on the rows that it is about to score.
make_once "$out/run" m3h train --head linear "${flags[@]}" \
    --train "$out/drawn/given-training.json" --validation "$out/drawn/given-held-out.json"
python -m benchmarks.reasoning_gap --run "$out/run" "untuned=$out/untuned" "distilled=$out/distilled" \
    "stock=$out/stock.jsonl" --general "$out/general-untuned" --general "$out/general-distilled"
