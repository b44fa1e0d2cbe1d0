# A pretok recipe. Commented keys show their defaults; docs/reference/recipe.md lists them all.
# Relative paths start at this file's folder.
#
#   pretok plan recipe.yaml     estimate the result from a small sample
#   pretok build recipe.yaml    build it into builds/my-corpus/dataset
name: my-corpus
# seed: 0
# shards: 8                   # Dagster partitions

sources:
  - name: web
    path: data/               # a file, folder, glob or URL, or a list of them
    # text_field: text
    # where: "score >= 3"     # keep only the records that meet this DuckDB expression
    # repeat: 1.0             # passes over this source: 0.5, 2.5
    # on_bad_record: fail     # or skip

sample:
  # fraction: 1.0
  # dedup: false              # drop exact duplicates
  # near_dedup: 0.8           # and near-duplicates, from this similarity; off unless given

# decontaminate:              # keep benchmarks out of train
#   - {name: gsm8k, path: gsm8k/test.jsonl, text_field: question}

tokenize:
  tokenizer: openai-community/gpt2   # a Hub name, a folder or a tokenizer.json
  # eos: auto                 # or none, or a token's text
  # min_tokens: 1

# mix:                        # sizes and shares in tokens; see `pretok init --from two-phase-mix`
#   - {name: main, tokens: 10M, weights: {web: 1}}

pack:
  length: 2049                # 2,048 inputs, and one more for the last label
  # mode: concat              # or chunk, truncate, best_fit

split:
  # test_fraction: 0.0
  # validation_documents: 0   # of each source, as a split of its own

output:
  # rows_per_file: 20480
  # columns: []               # attention_mask, labels, position_ids, segment_ids

# card: {license: apache-2.0, language: [en], pretty_name: My corpus}
# release: {repo: owner/name, private: true}    # for `pretok release`
# schedule: {cron: "0 3 * * *"}                 # runs while `pretok ui` does
# keep_versions: 3                              # of the sealed builds; unset, all are kept
